"""Describing a source model without exporting it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnxport._base.arguments import checks_types
from onnxport._base.problems import (
    Problem,
    Progress,
    Report,
    StrPath,
    no_progress,
    raise_together,
    reporting,
    unused_option,
)
from onnxport._base.specs import TensorSpec
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._exporting.contract import summarise
from onnxport._exporting.jobs import make_job
from onnxport._formats.onnx_file import opset_of
from onnxport._formats.opening import open_model
from onnxport._formats.sniff import looks_like_onnx


@dataclass(kw_only=True)
class InspectReport(Report):
    """The status is ok if the source could be read, whether or not it would convert."""

    framework: str | None = None
    format: str | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    parameters: int | None = None
    operators: dict[str, int] = field(default_factory=dict)
    """Counts by type, the commonest first."""
    unsupported: list[Problem] = field(default_factory=list)


@checks_types
def inspect(
    source: object = None,
    *,
    framework: str | None = None,
    weights: StrPath | None = None,
    predict: StrPath | None = None,
    init: StrPath | None = None,
    inputs: str | Iterable[str | TensorSpec] = (),
    dims: Mapping[str, int] | None = None,
    outputs: str | Iterable[str] = (),
    args: Mapping[str, object] | None = None,
    opset: int | None = None,
    portable: bool = False,
    trust_pickle: bool = False,
    python: StrPath | None = None,
    converters: StrPath | Iterable[StrPath] = (),
    call: Mapping[str, object] | None = None,
    batch_statistics: bool = False,
    progress: Progress = no_progress,
) -> InspectReport:
    """Describe a source model or an ONNX file. The arguments are those of `export`."""
    report = InspectReport()
    with reporting(report):
        job = make_job(
            source,
            paths={"weights": weights, "predict": predict, "init": init, "python": python},
            inputs=inputs,
            outputs=outputs,
            opset=opset,
            portable=portable,
            others={"--from": framework},
            converters=converters,
            dims=dims or {},
            args=args or {},
            call=call or {},
            batch_statistics=batch_statistics,
            wants_reference=False,
            trust_pickle=trust_pickle,
            progress=progress,
            warnings=report.warnings,
        )
        progress("Reading")
        if framework is None and job.source and looks_like_onnx(job.source):
            given: dict[str, object] = {
                "--weights": weights,
                "--init": init,
                "--input": inputs,
                "--dim": dims,
                "--output": outputs,
                "--arg": args,
                "--call": call,
                "--opset": opset,
                "--portable": portable,
                "--python": python,
                "--converters": converters,
                "--trust-pickle": trust_pickle,
                "--batch-statistics": batch_statistics,
            }
            raise_together(unused_option(flag, "the file is ONNX already") for flag, value in given.items() if value)
            model = open_model(job.source, will_run=False).model
            report.framework = "onnx"
            found = summarise(model, f"ONNX, opset {opset_of(model)}, IR {model.ir_version}")
        else:
            report.framework, exporter, job = choose_exporter(job, framework)
            found = exporter.inspect(job)
            refuse_unused_settings(job, exporter)
        report.format, report.parameters = found.format, found.parameters
        report.inputs, report.outputs = list(found.inputs), list(found.outputs)
        report.operators = dict(sorted(found.operators.items(), key=lambda item: (-item[1], item[0])))
        report.unsupported = list(found.unsupported)
    return report
