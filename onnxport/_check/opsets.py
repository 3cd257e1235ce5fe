"""Whether faulty nodes are sound in another opset than the one that the file names."""

from __future__ import annotations

from dataclasses import replace

import onnx

from onnxport._check import nodes
from onnxport._check.findings import Findings
from onnxport._check.kernels import OLDEST_SUPPORTED
from onnxport._check.nodes import Visit
from onnxport._check.walk import Walk
from onnxport._formats.onnx_file import opset_of

_OF_DEFINITIONS = {"unknown_operator", "unknown_attribute", "bad_node", "type_mismatch", "shape_mismatch"}
_SAMPLE, _MOST_WALKS = 20, 4


def check_other_opsets(model: onnx.ModelProto, walk: Walk, findings: Findings) -> None:
    stamped = opset_of(model)
    if stamped is None or not findings.blocking & _OF_DEFINITIONS:
        return
    sound = {id(visit) for visit in walk.sound}
    suspects = [visit for visit in walk.visits if id(visit) not in sound and not visit.domain]
    suspects = [visit for visit in suspects if not _is_sound(visit, stamped)][:_SAMPLE]
    opsets = sorted(range(OLDEST_SUPPORTED, onnx.defs.onnx_opset_version() + 1), key=lambda n: abs(n - stamped))
    likely = [opset for opset in opsets if suspects and all(_is_sound(visit, opset) for visit in suspects)]
    for opset in likely[:_MOST_WALKS]:
        Walk(model, trial := Findings(), will_run=False, opset=opset)
        if not trial.blocking & _OF_DEFINITIONS and not trial.has("nonstandard_operator"):
            text = (
                f"the file says opset {stamped}, but its nodes are sound in opset {opset}, so it may only be stamped"
                f" wrongly. Export it again at a chosen opset, or set the version in opset_import to {opset} and"
                " compare the results, since an operator's meaning can change between opsets."
            )
            findings.fault("wrong_opset", text)
            return


def _is_sound(visit: Visit, opset: int) -> bool:
    visit, findings = replace(visit, opsets={**visit.opsets, "": opset}), Findings()
    schema = nodes.find_schema(visit, findings, will_run=False)
    if schema and (node := nodes.check_signature(visit, schema, findings)) and not nodes.subgraphs(node):
        nodes.infer(visit, node, schema, findings, report_shapes=True)
    return not findings.count
