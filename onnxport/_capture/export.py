"""The steps of an export that are particular to a model which a script has called."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxport._base.job import Job
from onnxport._base.problems import listing
from onnxport._capture.calls import Calls
from onnxport._exporting.contract import Conversion, Exporter
from onnxport._exporting.pipeline import ExportReport, Graphs
from onnxport._exporting.single_file import FileExport
from onnxport._inputs.sizes import sizes_in
from onnxport._verify.verification import Verifier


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

    def with_special_sizes_settled(self, conversion: Conversion, sizes: Mapping[str, int], stage: Path) -> Job:
        """Where the code computes something else for a few sizes, such as its usual one, the file serves the rest."""
        job, conditions = self.attempts_job, list(conversion.conditions)
        special = {index: points for index, c in enumerate(conditions) if (points := c.special_points(sizes))}
        if special and job.wants_reference:
            self.stamp(conversion, sizes, {})
            file = self.write(conversion, stage / self.target.name)
            for index, points in reversed(special.items()):  # an inner branch's guard may cover the outer one's sizes
                rest = [point for point in points if all(c.holds(point) for c in conditions if c.needs_guard)]
                if Verifier(file, conversion, replace(job, warnings=[]), self.options.tolerance).differs_at(rest):
                    conditions[index] = replace(conditions[index], needs_guard=True)
        conversion.conditions, specs = conditions, job.inputs
        limits = [condition for condition in conditions if condition.is_bound(sizes)]
        kept = [call for call in job.data if all(c.holds({**sizes, **sizes_in(call.arrays, specs)}) for c in limits)]
        if left := [call.name for call in job.data if not any(call is other for other in kept)]:
            job.warn("calls_left_out", f"the file does not take the sizes of {listing(left)}.")
        self.attempts_job = replace(job, data=kept)
        return self.attempts_job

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
