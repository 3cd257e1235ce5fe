"""The steps of an export that are particular to a model which a script has called."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from onnxport._base.job import Job
from onnxport._capture.calls import Calls
from onnxport._exporting.contract import Conversion, Exporter
from onnxport._exporting.pipeline import ExportReport, Graphs
from onnxport._exporting.single_file import FileExport


@dataclass(kw_only=True)
class CaptureReport(ExportReport):
    module: str | None = None
    """The model, as `--module` names it."""
    candidates: list[str] = field(default_factory=list)
    calls: int = 0
    """How many of its calls the file was made from."""
    options: list[str] = field(default_factory=list)
    """The `--input` and `--call` options that describe those calls."""


@dataclass
class CapturedExporter(Exporter):
    calls: Calls
    batch_may_be_fixed: bool

    def convert(self, job: Job) -> Conversion:
        return self.calls.captured.convert(self.calls.template, job, batch_may_be_fixed=self.batch_may_be_fixed)


@dataclass
class CaptureExport(FileExport):
    exporter: CapturedExporter
    script: Path | None
    is_untrained: bool

    def choose_exporter(self) -> Exporter:
        return self.exporter

    def take(self, conversion: Conversion) -> Graphs:
        inputs, outputs = (
            {info.name for info in side} for side in (conversion.model.graph.input, conversion.model.graph.output)
        )
        carried = {
            name: output for name, output in self.exporter.calls.states.items() if name in inputs and output in outputs
        }
        conversion.states = {**carried, **conversion.states}
        conversion.trained = "untrained" if self.is_untrained else "unknown"
        conversion.files = [*filter(None, [self.script]), *map(Path, self.job.converters)]
        return super().take(conversion)
