"""Faults that no runtime complains of: weights that are NaN or infinite, and nodes left in training mode."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnxport._check.findings import Findings
from onnxport._check.nodes import Visit
from onnxport._formats.stored import Stored
from onnxport._verify.weights import unsound_weights


def check_weights(stored: Iterable[Stored], visits: Sequence[Visit], findings: Findings) -> None:
    for problem in unsound_weights(stored, [visit.node for visit in visits]):
        place = next((visit.place for visit in visits if problem.where in visit.node.input), None)
        findings.fault(problem.code, problem.message, place, loadable=True)


def check_training_mode(visits: Iterable[Visit], findings: Findings) -> None:
    for visit in visits:
        if effect := _training_effect(visit):
            text = f"it is in training mode, so {effect}. Export in evaluation mode, as after model.eval()."
            findings.fault("training_mode", text, visit.place, loadable=True)


def _training_effect(visit: Visit) -> str | None:
    node = visit.node
    if node.op_type == "Dropout" and any(visit.constant(2) or ()) and visit.constant(1) != [0]:
        return "the outputs are random in a runtime that does not remove it"
    if node.op_type == "BatchNormalization" and (visit.integer("training_mode", 0) or any(node.output[1:])):
        return "each sample's result depends on the rest of the batch"
    return None
