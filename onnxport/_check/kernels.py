"""Finding every node that ONNX Runtime has no kernel for, where loading the model names only the first."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from onnxport._check.findings import Findings
from onnxport._check.nodes import Visit, subgraphs
from onnxport._check.types import is_known, spec_for
from onnxport._runtime.ort import OrtError, Session, newest_opset

OLDEST_SUPPORTED = 7


def check_kernels(visits: Iterable[Visit], findings: Findings) -> None:
    """Load one node of each operator and input types alone, so that casts that ONNX Runtime adds are allowed for."""
    missing: dict[tuple[str | None, ...], bool] = {}
    for visit in visits:
        if not visit.types or subgraphs(visit.node) or not all(map(is_known, visit.types.values())):
            continue
        dtypes = [str(spec_for(name, kind).dtype) for name, kind in visit.types.items()]
        key = (visit.domain, visit.node.op_type, *dtypes)
        if key not in missing:
            missing[key] = _lacks_kernel(visit)
        if missing[key]:
            opset = visit.opsets[visit.domain]
            is_old = not visit.domain and opset < OLDEST_SUPPORTED
            advice = "Export at a newer opset." if is_old else "Use another data type, such as float32, or opset."
            text = f"ONNX Runtime has no kernel for it with {', '.join(dict.fromkeys(dtypes))} at opset {opset}."
            findings.fault("no_kernel", f"{text} {advice}", visit.place)


def _lacks_kernel(visit: Visit) -> bool:
    version = visit.opsets[visit.domain] if visit.domain else min(visit.opsets[""], newest_opset())
    model = onnx.ModelProto(ir_version=10, opset_import=[{"domain": visit.domain, "version": version}])
    if any(attribute.t.external_data for attribute in visit.node.attribute):
        return False
    model.graph.node.append(visit.node)
    model.graph.input.extend(onnx.ValueInfoProto(name=name, type=kind) for name, kind in visit.types.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in visit.node.output if name)
    try:
        Session(model.SerializeToString(), optimise=False)
    except OrtError as error:
        return error.no_kernel
    return False
