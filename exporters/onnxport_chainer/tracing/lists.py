"""Turning work on a Python list of tensors into work on one tensor.

Chainer's RNNs take a list with one sequence per sample. So a model splits its batch, handles each part, and joins the
parts again, and the number of nodes depends on the batch size. Here each part is traced back to the tensor that it is
a row of, what is done to a part is also done to that whole, and a join of all rows reads the whole. Pruning then
removes whichever of the two routes is not needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxport.graph import SourceNode
from onnxport_chainer.ops.numpy_calls import ELEMENTWISE
from onnxport_chainer.tracing.trace import Trace, is_constant

_ALL = {"slice": [None, None, None]}
_ELEMENTWISE = frozenset(
    {"EmbedIDFunction", "ReLU", "LeakyReLU", "ELU", "Sigmoid", "Tanh", "Exp", "Log", "Neg", "Absolute", "Clip", "Cast"}
    | {"AddConstant", "MulConstant", "SubFromConstant", "Identity"}
)
_ALONG_AXES = frozenset({"Sum", "Mean", "Max", "Min", "Softmax", "LogSoftmax", "Flip"})


def join_lists(trace: Trace) -> Trace:
    rewriter = _Rewriter(dict(trace.shapes))
    for node in trace.nodes:
        rewriter.add(node)
    return replace(trace, nodes=rewriter.nodes, shapes=rewriter.shapes).pruned()


class _Rewriter:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self.shapes = shapes
        self.nodes: list[SourceNode] = []
        self._rows: dict[str, dict[str, int]] = {}
        """For a part: the wholes that it is a row of, each with the row's index."""
        self._made: dict[str, str] = {}

    def add(self, node: SourceNode) -> None:
        if node.type == "Separate":  # as single picks, unused results drop out
            before = [_ALL] * (node.attributes["axis"] % len(self.shapes[node.inputs[0]]))
            for index, output in enumerate(node.outputs):
                self.add(replace(node, type="GetItem", outputs=[output], attributes={"slices": [*before, index]}))
            return
        self.nodes.append(self._joined(node) or node)
        if node.type == "GetItem":
            self._note_pick(node)
        elif node.type == "SplitAxis":
            self._note_split(node)
        if all(map(is_constant, node.inputs[1:])):
            for whole, index in self._rows.get(node.inputs[0], {}).items():
                if mapped := self._mapped(node, whole):
                    self._rows.setdefault(node.outputs[0], {})[mapped] = index

    def _emit(
        self, like: SourceNode, kind: str, inputs: Sequence[str], shape: Sequence[int], /, **settings: Any
    ) -> str:
        """The same request gives the same tensor, so all parts of a list arrive at one whole."""
        key = repr((kind, inputs, settings))
        if key not in self._made:
            tensor = self._made[key] = f"whole{len(self._made)}"
            self.shapes[tensor] = tuple(shape)
            self.nodes.append(replace(like, type=kind, inputs=inputs, outputs=[tensor], attributes=settings))
        return self._made[key]

    def _move(self, like: SourceNode, x: str, source: int, destination: int) -> str:
        shape = list(self.shapes[x])
        shape.insert(destination, shape.pop(source))
        settings = {"source": [source], "destination": [destination]}
        return x if source == destination else self._emit(like, "Moveaxis", [x], shape, **settings)

    def _reshape(self, like: SourceNode, x: str, shape: Sequence[int]) -> str:
        return self._emit(like, "Reshape", [x], shape, shape=list(shape))

    def _note_pick(self, node: SourceNode) -> None:
        x, slices = node.inputs[0], node.attributes["slices"]
        picks = [(axis, index) for axis, index in enumerate(slices) if index != _ALL]
        if len(picks) == 1 and type(picks[0][1]) is int:
            axis, index = picks[0]
            self._rows[node.outputs[0]] = {self._move(node, x, axis, 0): index % self.shapes[x][axis]}

    def _note_split(self, node: SourceNode) -> None:
        shape = self.shapes[node.outputs[0]]
        if all(self.shapes[output] == shape for output in node.outputs):
            axis = node.attributes["axis"] % len(shape)
            split = self._reshape(node, node.inputs[0], [*shape[:axis], len(node.outputs), *shape[axis:]])
            whole = self._move(node, split, axis, 0)
            self._rows |= {output: {whole: index} for index, output in enumerate(node.outputs)}

    def _mapped(self, node: SourceNode, whole: str) -> str | None:
        """What `node` does to one row, done to all of them."""
        count, part, result = self.shapes[whole][0], self.shapes[node.inputs[0]], self.shapes[node.outputs[0]]
        settings = dict(node.attributes)
        if node.type in ("Reshape", "ExpandDims", "Squeeze"):
            return self._reshape(node, whole, [count, *result])
        if node.type == "LinearFunction":
            rows = self._reshape(node, whole, [count * part[0], part[1]])
            product = self._emit(node, node.type, [rows, *node.inputs[1:]], [count * result[0], result[1]])
            return self._reshape(node, product, [count, *result])
        if node.type == "GetItem" and len(node.inputs) == 1 and not any(type(s) is list for s in settings["slices"]):
            settings["slices"] = [_ALL, *settings["slices"]]
        elif node.type in _ALONG_AXES:
            axes = settings.get("axis", range(len(part)))
            settings["axis"] = [axis % len(part) + 1 for axis in ([axes] if isinstance(axes, int) else axes)]
        elif node.type not in _ELEMENTWISE and not (node.type in ELEMENTWISE and part == result):
            return None
        return self._emit(node, node.type, [whole, *node.inputs[1:]], [count, *result], **settings)

    def _joined(self, node: SourceNode) -> SourceNode | None:
        """For a join of all rows of a whole, in order: a node that reads the whole instead."""
        if node.type not in ("Stack", "Concat", "Vstack", "PadSequence") or "length" in node.attributes:
            return None
        shape = self.shapes[node.outputs[0]]
        for whole in self._rows.get(node.inputs[0], ()):
            indices = [self._rows.get(part, {}).get(whole) for part in node.inputs]
            if indices == list(range(self.shapes[whole][0])):
                moved = self._move(node, whole, 0, node.attributes.get("axis", 0) % len(shape))
                return replace(node, type="Reshape", inputs=[moved], attributes={"shape": list(shape)})
        return None
