"""Guarding an ONNX file as it is shipped: comparing it with its recording, and measuring its accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxport._answers.classes import labels_to_store
from onnxport._base.options import PHOTO_OPTIONS
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    Problem,
    Progress,
    UnavailableError,
    raise_together,
    reporting,
    unused_option,
)
from onnxport._exporting.pipeline import ExportReport
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, opset_of, output_specs
from onnxport._formats.opening import open_model
from onnxport._formats.task_folder import is_task_folder
from onnxport._inputs.data import read_samples, user_samples
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.labels import labels_from
from onnxport._inputs.own_scaling import with_own_scaling
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session
from onnxport._smoke.keys import KEYS
from onnxport._verify.comparison import Comparison, differing
from onnxport._verify.exploring import run_of
from onnxport._verify.measure import check_tolerance
from onnxport._verify.replay import Replay
from onnxport._verify.sample_runs import SampleRuns

_USED = ("source", "expect", "verify", "tolerance", "data", "images", "truth", "max_accuracy_drop", "labels")


def guard(progress: Progress, **options: Any) -> ExportReport:
    """The report is that of an export which wrote nothing. `options` are a manifest's."""
    report = ExportReport(framework="onnx")
    with reporting(report):
        flags = {key.parameter: f"--{word}" for word, key in KEYS.items()} | {"opset": "--opset"}
        used = (*_USED, *PHOTO_OPTIONS)
        idle = (flags[name] for name, value in options.items() if name not in used and value is not None)
        raise_together(unused_option(flag, "the source is ONNX already") for flag in idle)
        check_tolerance(options.get("tolerance"))
        if is_task_folder(options["source"]):
            _leave_unverified(options, [flags[name] for name in used if name in options], report)
            return report
        file = open_model(options["source"])
        report.opset, report.size_bytes = opset_of(file.model), figures_of(file).size_bytes
        report.inputs, report.outputs = input_specs(file.model), output_specs(file.model)
        if options.get("verify") != "off":
            _verify(file, options, report, progress)
        elif idle_flags := [flags[name] for name in ("expect", "truth") if name in options]:
            raise_together(unused_option(flag, 'verify is "off"') for flag in idle_flags)
    return report


def _leave_unverified(options: Mapping[str, Any], flags: Sequence[str], report: ExportReport) -> None:
    """A task folder has no recording, so the check that follows is all that it gets."""
    idle = (flag for flag in flags if flag not in ("--source", "--verify"))
    raise_together(unused_option(flag, "the source is a task folder") for flag in idle)
    if options.get("verify") != "off":
        doubt = "a task folder has no recording. Name the model that it was exported from, with the key task."
        _not_verified("no_reference", doubt, options, report)


def _not_verified(code: str, doubt: str, options: Mapping[str, Any], report: ExportReport) -> None:
    if options.get("verify") == "require":
        raise UnavailableError(code, f"the model is not verified: {doubt}", file=options["source"])
    report.warnings.append(Problem("not_verified", f"the model is not verified: {doubt}"))


def _verify(file: OnnxFile, options: Mapping[str, Any], report: ExportReport, progress: Progress) -> None:
    try:
        session = Session(file.path)
    except OrtError as error:
        raise InvalidError("does_not_load", f"ONNX Runtime cannot load it: {error}.", file=file.path) from None
    replay = Replay.of(options["expect"]) if "expect" in options else None
    code, doubt = "no_reference", "it has no recording to be compared with. Name one with the key expect."
    if replay:
        progress("Comparing")
        comparison = Comparison([file], options.get("tolerance"), report.warnings, every_output=True)
        report.verification = comparison.result
        replay.describe(comparison.result, report.warnings)
        comparison.result.tolerance = comparison.tolerance
        cases = replay.cases(file, report.warnings)
        if run := comparison.first_failure(run_of(case, lambda x: session.run(x.feed), None) for case in cases):
            message = f"it differs from {replay.path.name} on {run.labels[0]}: {comparison.cause(run.failure)}."
            advice = "Export it again or, if this error is acceptable, set the key tolerance."
            raise MismatchError("mismatch", message, advice=advice, file=file.path, where=run.failure.name)
        with differing(comparison.result):
            replay.require_same_inner_tensors(file, comparison.tolerance)
        code, doubt = "output_not_verified", f"{comparison.doubt()}, or were not recorded. Record other inputs."
    _run_samples(file, session, options, replay, report, progress)
    if report.verification.verdict != "agrees":
        _not_verified(code, doubt, options, report)


def _run_samples(
    file: OnnxFile,
    session: Session,
    options: Mapping[str, Any],
    replay: Replay | None,
    report: ExportReport,
    progress: Progress,
) -> None:
    data, truth = read_samples(options.get("data")), options.get("truth")
    given = user_samples(data, options.get("images", ()), truth, options.get("max_accuracy_drop"), report.warnings)
    if not given:
        return
    metadata, own = read_metadata(file.model), labels_from(options.get("labels"))
    dataset = Dataset(report.inputs, metadata, given, with_own_scaling(file, options), report.warnings)
    samples = SampleRuns(dataset, labels_to_store(own, report.outputs) if own else metadata.labels, progress)
    samples.alone(session.run, replay)
    report.accuracy = samples.accuracy(replay)
    if report.accuracy:
        report.accuracy.require_kept(report.warnings)
