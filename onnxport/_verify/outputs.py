"""What a graph says about each of its outputs: how precisely it is computed, and by what kind of operator."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx

from onnxport._base.specs import TensorSpec, dynamic_axes
from onnxport._formats.onnx_file import computed_from, graphs, input_specs, names_read, output_specs
from onnxport._verify.measure import TOLERANCE, default_tolerance

_LAYOUT = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity")
_SQUASHING = {"ArgMax": ("Sigmoid", "Tanh"), "ArgMin": ("Sigmoid", "Tanh"), "TopK": ("Sigmoid", "Tanh", "Softmax")}
_PRODUCTS = ("Conv", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "Attention")
"""An operator multiplies by its weights if its name holds one of these, as those of the quantised forms do."""


@dataclass(frozen=True, kw_only=True)
class Output:
    name: str = ""
    tolerance: float = TOLERANCE
    """The default, by the precision of its type and of the arithmetic behind it."""
    arithmetic: float = TOLERANCE
    """The same, by the arithmetic alone."""
    maker: str = ""
    """The operator that computes its values, which later ones only rearrange."""
    logits: Sequence[str] = ()
    """If the maker is a Softmax or a Sigmoid, the tensors that hold its logits, nearest first."""
    operators: Collection[str] = ()
    """All that it descends from. A MaxPool counts only if it gives indices."""
    weights: Sequence[onnx.TensorProto] = ()
    """The stored matrices, kernels and tables that it is multiplied by or read from."""
    is_constant: bool = False
    """Whether it depends on the inputs' shapes at most, as a detector's prior boxes do."""
    squashed_rankings: Sequence[str] = ()
    """The tensors behind it that are ranked straight after a sigmoid or the like, which can saturate into ties."""
    free_axis: int | None = None
    """Its first axis whose size is neither fixed nor an input's."""

    @property
    def is_detection(self) -> bool:
        return "NonMaxSuppression" in self.operators

    @property
    def is_ranked(self) -> bool:
        """Whether it depends on a choice among values for which frameworks do not say how they break a tie."""
        return self.is_detection or "TopK" in self.operators or "MaxPool" in self.operators


class Outputs:
    """Looks up an output by its name, by that of one of its parts, such as `boxes.0`, or by that of its logits."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._inputs = input_specs(model)
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._stored = {tensor.name: tensor for graph in graphs(model.graph) for tensor in graph.initializer}
        self._varying = set(computed_from([str(spec.name) for spec in self._inputs], model.graph, ["Shape", "Size"]))
        self._specs = {str(spec.name): spec for spec in output_specs(model)}
        self._found: dict[str, Output] = {}
        self._origins: dict[str, tuple[list[onnx.NodeProto], set[str]]] = {}

    def __iter__(self) -> Iterator[Output]:
        return (self[name] for name in self._specs)

    def __getitem__(self, name: str) -> Output:
        if name not in self._found:
            if name in self._specs:
                self._found[name] = self._read(self._specs[name])
            elif above := next((output for output in self if name in output.logits), None):
                self._found[name] = replace(above, maker="", logits=())
            else:
                self._found[name] = self[name.rpartition(".")[0]] if "." in name else Output(name=name)
        return self._found[name]

    def maker_of(self, name: str) -> onnx.NodeProto:
        return self._makers.get(self._rearranged_from(name)[-1]) or onnx.NodeProto()

    def _rearranged_from(self, name: str) -> list[str]:
        chain = [name]
        while chain[-1] in self._makers and self._makers[chain[-1]].op_type in _LAYOUT:
            chain.append(self._makers[chain[-1]].input[0])
        return chain

    def _read(self, spec: TensorSpec) -> Output:
        name, maker = str(spec.name), self.maker_of(str(spec.name))
        nodes, read = self._ancestors([name])
        operands = {x for node in nodes if any(word in node.op_type for word in _PRODUCTS) for x in node.input}
        tables = {node.input[0] for node in nodes if node.op_type.startswith("Gather")}
        fed = [default_tolerance(s.dtype) for s in self._inputs if s.name in read and "float" in str(s.dtype)]
        most = max((direct := sizes_by_type(self._matrices(operands))), key=direct.__getitem__, default="")
        arithmetic = max(default_tolerance(most), min(fed, default=TOLERANCE))
        _, behind = self._ancestors((operands | tables) - self._varying)
        ranked = ((node.input[0], _SQUASHING[node.op_type]) for node in nodes if node.op_type in _SQUASHING)
        known = dynamic_axes(self._inputs)
        free = (axis for axis, dim in enumerate(spec.shape or ()) if not isinstance(dim, int) and dim not in known)
        return Output(
            name=name,
            tolerance=max(arithmetic, default_tolerance(spec.dtype)),
            arithmetic=arithmetic,
            maker=maker.op_type,
            logits=self._rearranged_from(maker.input[0]) if maker.op_type in ("Softmax", "Sigmoid") else (),
            operators={node.op_type for node in nodes if node.op_type != "MaxPool" or len(node.output) > 1},
            weights=self._matrices(operands | tables | behind),
            is_constant=name not in self._varying and all(name != s.name for s in self._inputs),
            squashed_rankings=[x for x, makers in ranked if self.maker_of(x).op_type in makers],
            free_axis=next(free, None),
        )

    def _ancestors(self, names: Collection[str]) -> tuple[list[onnx.NodeProto], set[str]]:
        """The nodes that these tensors descend from, with those nested in them, and all that they read."""
        nodes, pending, read = list[onnx.NodeProto](), list(names), set(names)
        while pending:
            if (name := pending.pop()) in self._makers:
                makers, inputs = self._origin(name)
                nodes += makers
                pending += (new := inputs - read)
                read |= new
        return nodes, read

    def _origin(self, name: str) -> tuple[list[onnx.NodeProto], set[str]]:
        """The same for one step. It is kept, since a decoder has dozens of outputs with the same ancestors."""
        if name not in self._origins:
            node = self._makers[name]
            bodies = (body for a in node.attribute for body in ([a.g] if a.type == a.GRAPH else a.graphs))
            nested = (inner for body in bodies for graph in graphs(body) for inner in graph.node)
            self._origins[name] = [node, *nested], set(names_read(node))
        return self._origins[name]

    def _matrices(self, names: Collection[str]) -> list[onnx.TensorProto]:
        return [self._stored[name] for name in names if name in self._stored and len(self._stored[name].dims) > 1]


def sizes_by_type(tensors: Iterable[onnx.TensorProto]) -> Counter[str]:
    sizes = Counter[str]()
    for tensor in tensors:
        sizes[onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name] += math.prod(tensor.dims)
    return sizes
