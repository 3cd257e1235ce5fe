"""Describing a source model without exporting it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from onnxport._base.arguments import takes_fields_of
from onnxport._base.options import SourceOptions, options_of
from onnxport._base.problems import (
    Problem,
    Progress,
    Report,
    UsageError,
    no_progress,
    raise_together,
    reporting,
    unused_option,
)
from onnxport._base.specs import TensorSpec
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._exporting.contract import summarise
from onnxport._exporting.jobs import make_job
from onnxport._formats.metadata import decoded_metadata
from onnxport._formats.onnx_file import opset_of
from onnxport._formats.opening import open_model
from onnxport._formats.sniff import looks_like_onnx
from onnxport._snippets import snippet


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
    metadata: dict[str, Any] = field(default_factory=dict)
    """An ONNX file's, by key. onnxport's own values are decoded."""
    snippet: str | None = None


@dataclass(kw_only=True)
class _Arguments(SourceOptions):
    snippet: Literal["python", "javascript"] | None = None
    progress: Progress = no_progress


@takes_fields_of(_Arguments)
def inspect(options: _Arguments) -> InspectReport:
    """Describe a source model or an ONNX file. The arguments are those of `export`, and `snippet`."""
    report = InspectReport()
    with reporting(report):
        job = make_job(options, options.progress, report.warnings)
        if options.snippet not in (None, "python", "javascript"):
            raise UsageError("bad_option", f"--snippet takes python or javascript, not {options.snippet!r}.")
        job.progress("Reading")
        if options.framework is None and job.source and looks_like_onnx(job.source):
            given = (option.flag for name, option in options_of(options).items() if getattr(options, name))
            raise_together(unused_option(flag, "the file is ONNX already") for flag in given)
            model = (file := open_model(job.source, will_run=False)).model
            report.framework, report.metadata = "onnx", decoded_metadata(model)
            report.snippet = options.snippet and snippet(file, options.snippet, report.warnings)
            found = summarise(model, f"ONNX, opset {opset_of(model)}, IR {model.ir_version}")
        else:
            report.framework, exporter, job = choose_exporter(job, options.framework)
            if options.snippet:
                raise unused_option("--snippet", "this is not an ONNX file", "Export it, and inspect the result.")
            found = exporter.inspect(job)
            refuse_unused_settings(job, exporter)
        report.format, report.parameters = found.format, found.parameters
        report.inputs, report.outputs = list(found.inputs), list(found.outputs)
        report.operators = dict(sorted(found.operators.items(), key=lambda item: (-item[1], item[0])))
        report.unsupported = list(found.unsupported)
    return report
