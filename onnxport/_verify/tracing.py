"""Finding the first node at which a runtime departs from ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx

from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, opset_of
from onnxport._runtime.execution import BUILT_IN, RuntimeFailed, TimeLimits, run_model, runtime_of
from onnxport._verify.measure import Difference, differences


@dataclass(frozen=True, kw_only=True)
class Divergence:
    node: str
    """The node's name or, if it has none, its output's."""
    op: str
    attributes: dict[str, object]
    tensor: str
    max_error: float
    difference: str
    cause: str | None
    """A known fault of the runtime, or of ONNX Runtime, that fits this node."""

    def explanation(self) -> list[str]:
        attributes = ", ".join(f"{key}={value}" for key, value in self.attributes.items())
        place = f"It first diverges at node {self.node!r}, {self.op}({attributes}): {self.difference}."
        if self.cause:
            return [place, f"Known cause: {self.cause}"]
        return [place, "No cause is known. Try another opset or runtime, or --tolerance if the error is acceptable."]


@dataclass
class Tracer:
    """Makes inner tensors into outputs, and compares them in the graph's order."""

    file: OnnxFile
    feed: Arrays
    tolerance: float
    time_limits: TimeLimits

    def first_divergence(self, runtime: str, device: str) -> Divergence | None:
        """Raises `RuntimeFailed` if the inner tensors cannot be had."""
        names = list(self._expected)
        try:
            wrong = self._first_wrong(runtime, device, names)
        except RuntimeFailed as error:
            if error.kind == "timed_out":
                raise
            wrong = self._search(runtime, device, names)
        if wrong is None:
            return None
        node = self._producers[wrong.name]
        return Divergence(
            node=node.name or wrong.name,
            op=node.op_type,
            attributes={attribute.name: _plain_value(attribute) for attribute in node.attribute},
            tensor=wrong.name,
            max_error=wrong.error,
            difference=wrong.description,
            cause=self._known_cause(runtime, node) or self._known_cause(BUILT_IN, node),
        )

    def _known_cause(self, runtime: str, node: onnx.NodeProto) -> str | None:
        known_cause = runtime_of(runtime).known_cause
        return known_cause(node, opset_of(self.file.model) or 1) if known_cause else None

    @cached_property
    def _producers(self) -> dict[str, onnx.NodeProto]:
        """The tensors that the outputs need and that depend on an input. Runtimes fold the others away."""
        graph, varying, producers = self.file.model.graph, set(self.feed), {}
        used = {name for node in graph.node for name in node.input} | {info.name for info in graph.output}
        for node in graph.node:
            has_subgraph = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
            if has_subgraph or (node.op_type != "Shape" and not varying.isdisjoint(node.input)):
                varying.update(filter(None, node.output))
                producers.update({name: node for name in node.output if name and name in used})
        return producers

    @cached_property
    def _expected(self) -> Arrays:
        outputs = [onnx.ValueInfoProto(name=name) for name in self._producers]
        path, limit = self.file.path, self.time_limits
        return run_model(BUILT_IN, path, self.feed, optimise=False, outputs=outputs, time_limits=limit).outputs

    def _first_wrong(self, runtime: str, device: str, names: Sequence[str]) -> Difference | None:
        want = {name: self._expected[name] for name in names}
        outputs = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in want.items()
        ]
        done = run_model(
            runtime, self.file.path, self.feed, device=device, outputs=outputs, time_limits=self.time_limits
        )
        return next((found for found in differences(done.outputs, want) if found.error > self.tolerance), None)

    def _search(self, runtime: str, device: str, names: Sequence[str]) -> Difference | None:
        """Bisect the graph for a runtime that cannot return every inner tensor, asking for those at each cut."""
        last_use = {name: len(names) for name in (info.name for info in self.file.model.graph.output)}
        for position, name in enumerate(names):
            for source in self._producers[name].input:
                last_use[source] = max(position, last_use.get(source, 0))
        first, low, high = None, 0, len(names)
        while low < high:
            middle = (low + high) // 2
            crossing = [name for name in names[low:middle] if last_use.get(name, 0) > middle]
            if wrong := self._first_wrong(runtime, device, [*crossing, names[middle]]):
                first, high = wrong, names.index(wrong.name)
            else:
                low = middle + 1
        return first


def _plain_value(attribute: onnx.AttributeProto) -> object:
    def plain(value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, float):
            return float(f"{value:.7g}")
        return value if isinstance(value, int) else f"<{type(value).__name__.removesuffix('Proto').lower()}>"

    value = onnx.helper.get_attribute_value(attribute)
    return [plain(item) for item in value] if isinstance(value, list) else plain(value)
