"""From merged traces to an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxport._graph.builder import Builder
from onnxport._graph.finish import Names
from onnxport._graph.ops import SourceNode
from onnxport._graph.values import Unsupported, Value
from onnxport._graph.walker import Walker
from onnxport._specs import Array, TensorSpec
from onnxport.plugin import Job
from onnxport_chainer.merging import Graph
from onnxport_chainer.ops import ops
from onnxport_chainer.sizes import Varying, collapse
from onnxport_chainer.weights import Weights


class Building:
    """`names` are those of the model's links and results, innermost first, each with its tensor."""

    def __init__(
        self, job: Job, graph: Graph, constants: Mapping[str, Any], weights: Weights | None, names: Mapping[str, str]
    ) -> None:
        self.b = Builder(job.opset, portable=job.portable)
        self.walker = Walker(self.b, ops, {}, job.source)
        self.graph, self._constants, self._weights = graph, constants, weights
        self._links = {tensor: name for name, tensor in reversed(list(names.items()))}

    def walk(self, inputs: Sequence[TensorSpec]) -> None:
        graph, values = self.graph, self.walker.values
        for spec in inputs:
            tensor = graph.inputs[str(spec.name)]
            values[tensor] = self.b.input(str(spec.name), spec.shape, np.dtype(spec.dtype))
            graph.sizes.note(tensor, values[tensor], is_input=True)
        for position, node in enumerate(self._named_nodes()):
            self._add_constants(node, node.inputs)
            self.walker.convert(node, position)
            for tensor in node.outputs:
                graph.sizes.note(tensor, values[tensor])
                if values[tensor].name == tensor:
                    values[tensor].name = node.name
        self._add_constants(SourceNode("output", "output", [], []), list(graph.outputs.values()))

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
        """One whose size follows a dynamic axis must repeat along it, as zeros and broadcast weights do."""
        source, shape = self.graph.constants[tensor], self.graph.sizes.shapes[tensor]
        names = source.values if isinstance(source, Varying) else [source]
        arrays = [self._array(name) for name in names]
        repeats = [step == 0 or isinstance(size, Varying) for step, size in zip(arrays[0].strides, shape, strict=True)]
        core = arrays[0][(*(slice(0, 1) if repeated else slice(None) for repeated in repeats), ...)]
        if isinstance(source, Varying):
            same = [bool(core.size) and np.array_equal(array, np.broadcast_to(core, array.shape)) for array in arrays]
            if not all(same):
                (collapse(same, source.axes) if same[0] else source).refuse()
        value = self.b.const(core, name=self._constants[names[0]]["name"])
        return value if core.shape == shape else self.graph.sizes.expand(self.b, value, shape, None)

    def outputs(self) -> dict[str, Value]:
        return {name: self.walker.values[tensor] for name, tensor in self.graph.outputs.items()}

    def layers(self) -> dict[str, tuple[str, str]]:
        """After `finish`: for each ONNX tensor, what the worker calls it and a description of its function."""
        found = {}
        for name, origin in self.walker.origins.items() if self.graph.as_traced else ():
            node = origin.node
            place = f" at {node.where}" if node.where else ""
            tensor = name if name in self.graph.outputs else node.outputs[origin.index]
            found[name] = (tensor, f"{node.name!r}, made by {node.type}{place}")
        return found
