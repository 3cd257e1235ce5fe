"""Describing a source model without exporting it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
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
from onnxport._commands.each_graph import for_each, graphs_of
from onnxport._commands.inspect_layers import layers_of_file, layers_of_source
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._exporting.contract import summarise
from onnxport._exporting.jobs import make_job
from onnxport._formats.metadata import decoded_metadata
from onnxport._formats.onnx_file import opset_of
from onnxport._formats.opening import open_model
from onnxport._formats.sniff import looks_like_onnx
from onnxport._formats.task_folder import is_task_folder
from onnxport._pages.writing import writes_page
from onnxport._runtime.layers import Layer
from onnxport._snippets import snippet


@dataclass(kw_only=True)
class InspectReport(Report):
    """The status is ok if the source could be read, whether or not it would convert."""

    source: str | None = None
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
    layers: list[Layer] = field(default_factory=list)
    """With `layers`, in the graph's order."""
    graphs: list[InspectReport] = field(default_factory=list)
    """For a task folder with several graphs, the report of each."""


@dataclass(kw_only=True)
class _Arguments(SourceOptions):
    snippet: Literal["python", "javascript"] | None = None
    layers: bool = False
    progress: Progress = no_progress


@writes_page
@takes_fields_of(_Arguments)
def inspect(options: _Arguments) -> InspectReport:
    """Describe a source model, an ONNX file or a task folder. The arguments are the options of `onnxport inspect`."""
    if not (isinstance(options.source, str | os.PathLike) and is_task_folder(options.source)):
        return _inspect(options)
    whole = InspectReport(source=os.fspath(options.source), framework="onnx")
    with reporting(whole):
        each = [replace(options, source=graph) for graph in graphs_of(options.source)]
        if len(each) == 1:
            return _inspect(each[0])
        if options.snippet:
            raise unused_option("--snippet", "this folder has several graphs", "Name one ONNX file in it.")
        whole.graphs = for_each(each, _inspect, whole)
    return whole


def _inspect(options: _Arguments) -> InspectReport:
    report = InspectReport()
    with reporting(report):
        if options.snippet and options.layers:
            raise UsageError("bad_option", "--snippet prints a program and nothing else. Leave out it or --layers.")
        job = make_job(options, options.progress, report.warnings)
        if options.snippet not in (None, "python", "javascript"):
            raise UsageError("bad_option", f"--snippet takes python or javascript, not {options.snippet!r}.")
        job.progress("Reading")
        report.source = job.source
        if options.framework is None and job.source and looks_like_onnx(job.source):
            given = (option.flag for name, option in options_of(options).items() if getattr(options, name))
            raise_together(
                unused_option(flag, "the file is ONNX already")
                for flag in given
                if not (flag == "--dim" and options.layers)
            )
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
        if options.layers and report.framework == "onnx":
            job.progress("Timing the layers")
            report.layers = layers_of_file(Path(str(job.source)), options.dims, report.warnings)
        elif options.layers:
            report.layers = layers_of_source(options, options.progress, report.warnings)
    return report
