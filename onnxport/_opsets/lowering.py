"""Taking each node down through its operator's versions, one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxport._opsets.forms import FORMS
from onnxport._opsets.schemas import fit
from onnxport._opsets.step import WRITTEN_IN, NoOlderForm, Step
from onnxport.graph import Names


class Obstacle(NamedTuple):
    node: ir.Node
    lack: str
    """It completes the sentence "opset N ..."."""
    least_opset: int


def lower(model: ir.Model, opset: int) -> list[Obstacle]:
    """Change the model in place, and leave its unused constants to the caller. With any obstacle, it is spoilt.

    The more tensors have their type and shape, the more nodes can be rewritten.
    """
    lowering, own = _Lowering(model, opset), model.opset_imports[""]
    found = [lowering.lower(node, own) for node in list(model.graph.all_nodes()) if node.domain == ""]
    model.opset_imports[""] = opset
    return [obstacle for obstacle in found if obstacle]


class _Lowering:
    def __init__(self, model: ir.Model, opset: int) -> None:
        self._main, self._opset, self._names = model.graph, opset, Names()
        for name in {name for graph in model.graphs() for name in ir.convenience.create_value_mapping(graph)}:
            self._names.claim(name)

    def lower(self, node: ir.Node, own: int) -> Obstacle | None:
        """An exporter may have written an operator that came after the model's `own` opset."""
        later = (_schema(node.op_type, version) for version in range(own, onnx.defs.onnx_opset_version() + 1))
        schema = next(filter(None, later), None)
        while schema and node.graph is not None and schema.since_version > self._opset:
            step = Step(node, schema.since_version, self._main, self._names.claim)
            try:
                schema = self._take(step, schema)
            except NoOlderForm as lack:
                return Obstacle(node, str(lack), step.version)
            for obstacle in filter(None, (self.lower(added, WRITTEN_IN) for added in step.added)):
                lacking = f"lacks the {obstacle.node.op_type} that its older form needs"
                return Obstacle(node, lacking, min(step.version, obstacle.least_opset))
        return None

    def _take(self, step: Step, schema: OpSchema) -> OpSchema | None:
        """Returns the schema that the node then has, if it is still there."""
        form = FORMS.get((step.node.op_type, step.version))
        if form and (results := form(step)) is not None:
            _replace(step, [results] if isinstance(results, ir.Value) else results)
            return None
        if (older := _schema(step.node.op_type, step.version - 1)) is None or older.deprecated:
            raise NoOlderForm("has no such operator")
        fit(step, schema, older)
        return older


def _replace(step: Step, results: Sequence[ir.Value]) -> None:
    """The new tensors take the names of the old ones."""
    node = step.node
    if any(value.uses() or value.is_graph_output() for value in node.outputs[len(results) :]):
        raise NoOlderForm("has no such operator")
    for old, result in zip(node.outputs, results, strict=False):
        new = result if result.producer() in step.added else step.add("Identity", result)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.doc_string = old.name, old.doc_string
        new.type, new.shape = old.type or new.type, new.shape if old.shape is None else old.shape
    step.added[-1].name = node.name
    if node.graph is not None:
        node.graph.remove(node, safe=True)


@cache
def _schema(op_type: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset, "") else None
