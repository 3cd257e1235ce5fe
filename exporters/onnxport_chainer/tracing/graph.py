"""From merged traces to an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxport.graph import Array, Names, SourceNode, Unsupported, Value, Walker
from onnxport.plugin import Problem, Reference, Role, SourceGraph, TensorSpec
from onnxport_chainer.child.client import Session
from onnxport_chainer.child.replies import Constant, Recorded
from onnxport_chainer.ops import ops
from onnxport_chainer.reference import ChainerReference, roles_of
from onnxport_chainer.tracing.constants import constant
from onnxport_chainer.tracing.escapes import last_converted_links
from onnxport_chainer.tracing.merging import Graph
from onnxport_chainer.tracing.sizes import Varying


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
        self.has_unexplained_constant = False
        """Whether a walk met an array that differs between the traces in a way that its values do not reveal."""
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
                    self.has_unexplained_constant = True
                    self.walker.refuse(reader, str(error), error.code)
                    self.walker.values[tensor] = self.b.unknown()

    def _array(self, name: str) -> Array:
        entry = self._constants[name]
        if self._weights and "key" in entry:
            return self._weights.array(entry["key"])
        return np.broadcast_to(entry["array"], entry["shape"])

    def _constant(self, tensor: str) -> Value:
        source, sizes = self.graph.constants[tensor], self.graph.sizes
        names = source.values if isinstance(source, Varying) else [source]
        arrays = [self._array(name) for name in names]
        return constant(self.b, sizes, arrays, sizes.shapes[tensor], self._constants[names[0]]["name"], source)

    def _layers(self) -> dict[str, tuple[str, str]]:
        """After `finish`: for each ONNX tensor, what the worker calls it and a description of its function."""
        found = {}
        for name, origin in self.walker.origins.items() if self.graph.as_traced else ():
            node = origin.node
            place = f" at {node.where}" if node.where else ""
            tensor = name if name in self.graph.outputs else node.outputs[origin.index]
            found[name] = (tensor, f"{node.name!r}, made by {node.type}{place}")
        return found
