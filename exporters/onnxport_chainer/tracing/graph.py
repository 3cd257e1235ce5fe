"""From merged traces to an ONNX graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxport.graph import Array, Names, SourceNode, Unsupported, Value, Walker
from onnxport.plugin import Problem, Reference, Role, SourceGraph, TensorSpec
from onnxport_chainer.child.client import Session
from onnxport_chainer.child.replies import Constant, Recorded
from onnxport_chainer.ops import ops
from onnxport_chainer.reference import ChainerReference, roles_of
from onnxport_chainer.tracing.escapes import last_converted_links
from onnxport_chainer.tracing.merging import Graph
from onnxport_chainer.tracing.sizes import Varying, collapse, combine


class TracedGraph(SourceGraph):
    """`first` is the run at the example sizes, and `escapes` the places at which values leave the graph."""

    def __init__(
        self,
        session: Session,
        graph: Graph,
        specs: Sequence[TensorSpec],
        constants: Mapping[str, Constant],
        first: Recorded,
        escapes: Sequence[Problem],
    ) -> None:
        self.graph, self._specs, self._constants, self._session = graph, specs, constants, session
        self._first, self._escapes, self._weights = first, escapes, session.weights
        self._links = {tensor: name for name, tensor in reversed(list(first["names"].items()))}
        super().__init__(
            job=session.job,
            format="Chainer model",
            files=[path for path in (session.source.path, session.weights and session.weights.path) if path],
            registry=ops,
            nodes=self._named_nodes(),
            inputs=[],
            outputs=list(graph.outputs),
            name=session.source.name,
            trained="trained" if session.weights else "untrained" if session.start == "none" else "unknown",
        )

    def chosen_outputs(self) -> dict[str, str]:
        return self.graph.outputs

    def input_specs(self, dynamic_batch: bool) -> list[TensorSpec]:
        """They were decided before the model was traced."""
        return list(self._specs)

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        graph, self.b, self.walker = self.graph, walker.b, walker
        walker.file = self.job.source
        values = walker.values = {graph.inputs[name]: value for name, value in walker.values.items()}
        for tensor, value in values.items():
            graph.sizes.note(tensor, value, is_input=True)
        for position, node in enumerate(self.nodes):
            self._add_constants(node, node.inputs)
            walker.convert(self._with_alias(node), position, graph.sizes)
            for tensor in node.outputs:
                graph.sizes.note(tensor, values[tensor])
                if values[tensor].name == tensor:
                    values[tensor].name = node.name
        self._add_constants(SourceNode("output", "output", [], []), list(outputs.values()))
        for escape in self._escapes:
            walker.refuse(SourceNode(".array", str(escape.where), [], []), escape.message, escape.code, apart=True)
        return {name: values[tensor] for name, tensor in outputs.items()}

    def _with_alias(self, node: SourceNode) -> SourceNode:
        """A user's function has its module in its type. The user's converter may go by the class name alone."""
        short = node.type.rpartition(".")[2]
        return replace(node, aliases=[short]) if short in self.users_converters.converters else node

    def cut(self, walker: Walker) -> list[str]:
        return last_converted_links(self._first, walker.values)

    def roles(self, walker: Walker) -> dict[str, Role]:
        floats = {spec.name for spec in self._specs if np.dtype(spec.dtype).kind == "f"}
        return {name: role for name, role in roles_of(self.graph).items() if role.kind != "index" or name not in floats}

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        return ChainerReference(self._session, self._specs, self._layers())

    def _named_nodes(self) -> list[SourceNode]:
        """A link's last node has its name. The others are called after their link and their function."""
        nodes, names = self.graph.nodes, Names()
        named = []
        for node in nodes:
            link = self._links.get(node.outputs[0], "")
            is_result = bool(link) and link.partition("@")[0] == node.name
            wish = link if is_result else f"{node.name}/{node.type.removesuffix('Function')}".lstrip("/")
            named.append(replace(node, name=names.claim(wish)))
        return named

    def _add_constants(self, reader: SourceNode, tensors: Sequence[str]) -> None:
        for tensor in tensors:
            if tensor not in self.walker.values:
                self.b.layer = reader.name
                try:
                    self.walker.values[tensor] = self._constant(tensor)
                except Unsupported as error:
                    self.walker.refuse(reader, str(error), error.code)
                    self.walker.values[tensor] = self.b.unknown()

    def _array(self, name: str) -> Array:
        entry = self._constants[name]
        if self._weights and "key" in entry:
            return self._weights.array(entry["key"])
        return np.broadcast_to(entry["array"], entry["shape"])

    def _constant(self, tensor: str) -> Value:
        """One whose size follows a dynamic axis must repeat along it, as zeros and broadcast or tiled weights do."""
        source: Any = self.graph.constants[tensor]
        sizes = self.graph.sizes
        shape, names = sizes.shapes[tensor], source.values if isinstance(source, Varying) else [source]
        arrays, name = [self._array(name) for name in names], self._constants[names[0]]["name"]
        steps = zip(shape, arrays[0].strides, strict=True)
        core = _corner(arrays[0], [size if step and isinstance(size, int) else 1 for size, step in steps])
        if len(arrays) == 1 or all(_repeats(array, core) for array in arrays):
            value = self.b.const(core, name=name)
            return value if core.shape == shape else sizes.expand(self.b, value, shape, None)
        core = _corner(arrays[0], [math.gcd(*size.values) if isinstance(size, Varying) else size for size in shape])
        fits = [_repeats(array, core) for array in arrays]
        if not all(fits):
            (collapse(fits, source.axes) if fits[0] else source).refuse()
        counts = [combine(int.__floordiv__, size, period) for size, period in zip(shape, core.shape, strict=True)]
        dims = [sizes.dim(size, None) for size in shape]
        return self.b.op("Tile", self.b.const(core, name=name), sizes.vector(self.b, counts, None), shape=dims)

    def _layers(self) -> dict[str, tuple[str, str]]:
        """After `finish`: for each ONNX tensor, what the worker calls it and a description of its function."""
        found = {}
        for name, origin in self.walker.origins.items() if self.graph.as_traced else ():
            node = origin.node
            place = f" at {node.where}" if node.where else ""
            tensor = name if name in self.graph.outputs else node.outputs[origin.index]
            found[name] = (tensor, f"{node.name!r}, made by {node.type}{place}")
        return found


def _corner(array: Array, shape: Sequence[int]) -> Array:
    index: Any = (*map(slice, shape), ...)
    corner: Array = array[index]
    return corner


def _repeats(array: Array, core: Array) -> bool:
    """Whether `array` is made of copies of `core`."""
    if not core.size:
        return False
    blocks = [n for size, period in zip(array.shape, core.shape, strict=True) for n in (size // period, period)]
    return bool((array.reshape(blocks) == core.reshape([n for period in core.shape for n in (1, period)])).all())
