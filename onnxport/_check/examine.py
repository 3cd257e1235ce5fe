"""All the checks of one file, in order. `files` runs this in a process of its own, through `begin` and `finish`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from onnxport._base.limits import MAX_UNSTORED_ELEMENTS
from onnxport._base.problems import MEMORY_ADVICE, reporting
from onnxport._base.specs import dynamic_axes
from onnxport._check.findings import FileCheck, Findings
from onnxport._check.kernels import check_kernels
from onnxport._check.nodes import tidy
from onnxport._check.opsets import check_other_opsets
from onnxport._check.running import Trials
from onnxport._check.storage import check_storage
from onnxport._check.types import described, is_known
from onnxport._check.values import check_training_mode, check_weights
from onnxport._check.walk import Walk
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, checker_complaint, graphs, input_specs, opset_of
from onnxport._formats.opening import open_model
from onnxport._runtime.ort import KNOWN_OPSET, OrtError, Session, newest_opset

_UPGRADE = "Export at an older opset, or upgrade onnx and onnxruntime."


_reports: Iterator[FileCheck]


def begin(request: dict[str, Any]) -> dict[str, Any]:
    """The report on all but the run."""
    global _reports
    _reports = _examine(**request)
    return next(_reports).to_dict()


def finish(_request: None) -> dict[str, Any]:
    return next(_reports).to_dict()


def examine(path: str, *, run: bool = True, dims: Mapping[str, int] | None = None) -> FileCheck:
    """Both steps, in this process."""
    reports = _examine(path, run, dims or {})
    before = next(reports)
    return next(reports) if run else before


def _examine(path: str, run: bool, dims: Mapping[str, int]) -> Iterator[FileCheck]:
    """Yields the report twice: before the model is loaded, and at the end."""
    result, findings = FileCheck(file=path), Findings()
    with reporting(result):
        # `check_storage` reports data outside the folder with the other faults, and `_load` leaves out a huge fill.
        file = open_model(path, allow_outside=True, will_run=False)
        _describe(file.model, result)
        _check_header(file.model, findings, will_run=run)
        _check_interface(file.model.graph, findings)
        stored = check_storage(file, findings)
        walk = Walk(file.model, findings, will_run=run)
        check_weights(stored, walk.visits, findings)
        check_training_mode(walk.sound, findings)
        check_other_opsets(file.model, walk, findings)
        _ask_onnx(file, findings)
    was_examined = result.ok
    yield findings.added_to(result)
    if was_examined:
        with reporting(result):
            if findings.blocking == {"shape_mismatch"} and _runs_anyway(file, walk):
                findings.excuse("shape_mismatch", "ONNX Runtime runs it as it is, but onnx's full checker refuses it.")
            if session := _load(file, walk, findings):
                _run(file, session, walk, dims, findings, result)
    yield findings.added_to(result)


def _describe(model: onnx.ModelProto, result: FileCheck) -> None:
    fed = {spec.name for spec in input_specs(model)}
    result.opset, result.ir_version = opset_of(model), model.ir_version
    result.nodes = sum(len(graph.node) for graph in graphs(model.graph))
    result.inputs = [described(info) for info in model.graph.input if info.name in fed]
    result.outputs = [described(info) for info in model.graph.output]
    result.warnings += read_metadata(model).untrained_warnings(result.file)


def _check_header(model: onnx.ModelProto, findings: Findings, *, will_run: bool) -> None:
    if not 3 <= model.ir_version <= onnx.IR_VERSION:
        advice = "Upgrade onnx and onnxruntime" if model.ir_version > 3 else "Export the model again"
        text = f"the IR version is {model.ir_version}, but this onnx reads 3 to {onnx.IR_VERSION}. {advice}."
        findings.fault("unsupported_ir_version", text)
    opset = opset_of(model)
    if opset is None and (not model.opset_import or any(not node.domain for node in model.graph.node)):
        findings.fault("missing_opset", "the model names no opset, so it may be truncated. Download or save it again.")
    elif opset is not None and opset > KNOWN_OPSET and opset > newest_opset():
        text = f"the opset is {opset}, but ONNX Runtime runs up to {newest_opset()}. {_UPGRADE}"
        is_fault = will_run or opset > onnx.defs.onnx_opset_version()
        (findings.fault if is_fault else findings.warn)("unsupported_opset", text)


def _check_interface(graph: onnx.GraphProto, findings: Findings) -> None:
    if not graph.output:
        findings.fault("no_outputs", "the model has no outputs. Export it again.")
    for role, infos in (("input", graph.input), ("output", graph.output)):
        for info in infos:
            if not is_known(info.type):
                findings.fault("missing_type", f"the {role} {info.name!r} declares no data type. Give it one.")
            elif info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape"):
                text = f"the {role} {info.name!r} declares no shape, which ONNX requires. Give it at least a rank."
                findings.fault("missing_shape", text, loadable=True)
    for name, count in Counter(node.name for node in graph.node).items():
        if name and count > 1:
            text = f"{count} nodes are called {name!r}, which ONNX Runtime refuses. Give each its own name."
            findings.fault("duplicate_name", text)


def _ask_onnx(file: OnnxFile, findings: Findings) -> None:
    """onnx's checker has further rules, but stops at its first complaint, so it is asked only if we have none."""
    if not findings.blocking and not findings.has("missing_shape", "nonstandard_operator"):
        complaint = checker_complaint(file)
        if complaint and "external" not in complaint.lower():  # its inference cannot read tensors left on disk
            text = f"onnx's checker rejects the model: {tidy(complaint)}. Export it again."
            findings.fault("checker_failed", text)


def _runs_anyway(file: OnnxFile, walk: Walk) -> bool:
    """Some published models bend a rule of the standard that ONNX Runtime does not enforce."""
    if walk.oversized:
        return False
    try:
        trials = Trials(file, Session(file.path), walk.visits, {}, Findings())
    except OrtError:
        return False
    trials.run()
    return bool(trials.tried.successes)


def _load(file: OnnxFile, walk: Walk, findings: Findings) -> Session | None:
    failure, code = None, "does_not_load"
    if not findings.blocking and walk.oversized:
        text = f"it fills a tensor with more than the limit of {MAX_UNSTORED_ELEMENTS:,} elements, so it was not run."
        findings.warn("not_run", text, walk.oversized.place)
    elif not findings.blocking:
        try:
            return Session(file.path)
        except OrtError as error:
            failure = str(error)[:600].rstrip(".")
            if error.out_of_memory:
                findings.fault("out_of_memory", f"it was not loaded, because {failure}. {MEMORY_ADVICE}")
                return None
            if error.too_new:
                findings.fault(code, f"this ONNX Runtime is too old for the model ({failure}). {_UPGRADE}")
                return None
            code = "no_kernel" if error.no_kernel else code
    check_kernels(walk.sound, findings)
    if failure and "Failed to construct locale" in failure:
        findings.warn("not_run", "this machine lacks the locale that the model names, so it was not run.")
    elif failure and not findings.has("no_kernel"):
        findings.fault(code, f"ONNX Runtime cannot load the model ({failure}). Fix that, or export it again.")
    return None


def _run(
    file: OnnxFile, session: Session, walk: Walk, dims: Mapping[str, int], findings: Findings, result: FileCheck
) -> None:
    axes = {axis.removeprefix("?"): axis for axis in dynamic_axes(input_specs(file.model))}
    trials = Trials(file, session, walk.visits, {axes[name]: dims[name] for name in dims if name in axes}, findings)
    trials.run()
    if successes := trials.tried.successes:
        result.runs = len(successes)
        result.sizes = {name: [*dict.fromkeys(run.sizes[axis] for run in successes)] for name, axis in axes.items()}
