"""Timing one file in several runtimes and in its source framework, in turns, and profiling its layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from onnxport._base.problems import OnnxportError, Problem, Progress, Report, UnavailableError, add_new
from onnxport._base.specs import Arrays, TensorSpec
from onnxport._formats.onnx_file import OnnxFile
from onnxport._runtime.execution import BUILT_IN, RuntimeFailed, TimeLimits, blamed, numeric_outputs, run_model
from onnxport._runtime.harness_worker import time_calls
from onnxport._runtime.layers import Layer, layers_of
from onnxport._runtime.profile import write_trace
from onnxport._runtime.timing import Timing, turns

_PROFILED_RUNS = 10


@dataclass(kw_only=True)
class BenchReport(Report):
    model: str | None = None
    device: str = "cpu"
    threads: int | None = None
    """None where each runtime chose for itself."""
    batch: int | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    runtimes: list[Timing] = field(default_factory=list)
    source: Timing | None = None
    layers: list[Layer] = field(default_factory=list)
    """From ONNX Runtime with its optimiser off, the slowest first."""
    trace: Path | None = None
    graphs: list[BenchReport] = field(default_factory=list)
    """For a task folder with several graphs, the report of each."""


@dataclass
class Race:
    report: BenchReport
    file: OnnxFile
    feed: Arrays
    warmup: int
    time_limits: TimeLimits
    progress: Progress

    def __post_init__(self) -> None:
        self.wanted = numeric_outputs(self.file, self.report.warnings)
        self.outputs: dict[str, Arrays] = {}
        """The results of each runtime that gave some."""

    def run(self, repeats: int, source: Callable[[], object] | None = None) -> list[float]:
        """Fill in each runtime's timing. Returns the seconds of each call of `source`."""
        report = self.report
        seconds: dict[str, list[float]] = defaultdict(list)
        source_seconds = []
        for count in turns(repeats, len(report.runtimes) + bool(source)):
            for row in report.runtimes:
                if row.status == "ok":
                    seconds[row.name] += self._turn(row, count)
            if source:
                self.progress("Timing the source model")
                source_seconds += time_calls(source, self.warmup, count)
        for row in report.runtimes:
            if row.status == "ok":
                row.summarise(seconds[row.name], report.batch or 1)
        return source_seconds

    def _turn(self, row: Timing, repeats: int) -> list[float]:
        report = self.report
        self.progress(f"Timing {row.name}")
        try:
            done = run_model(
                row.name,
                self.file.path,
                self.feed,
                device=report.device,
                threads=report.threads,
                warmup=self.warmup,
                repeats=repeats,
                outputs=self.wanted,
                time_limits=self.time_limits,
            )
        except (RuntimeFailed, UnavailableError) as error:
            code = error.problems[0].code
            row.status = code if isinstance(error, RuntimeFailed) or code == "no_device" else "not_installed"
            self.fail(blamed(error, row.name))
            return []
        row.version, row.cpu_nodes, self.outputs[row.name] = done.version, done.cpu_nodes, done.outputs
        add_new(report.warnings, done.warnings)
        return done.seconds

    def profile(self, repeats: int, trace: Path) -> None:
        """With the optimiser on, fused nodes get new names, and one layer's time would be charged to another."""
        report, runs = self.report, min(repeats, _PROFILED_RUNS)
        if any(row.name == BUILT_IN and row.status != "ok" for row in report.runtimes):
            return
        self.progress("Profiling")
        done = run_model(
            BUILT_IN,
            self.file.path,
            self.feed,
            device=report.device,
            threads=report.threads,
            repeats=runs,
            profile=True,
            optimise=False,
            outputs=self.wanted,
            time_limits=self.time_limits,
        )
        if any(node.run == -1 for node in done.profile or []):
            message = "one run has more nodes than ONNX Runtime's profiler records, so the layers cover only its start."
            report.warnings.append(Problem("profile_cut_short", f"{message} Profile a shorter input, with --dim."))
        report.layers = sorted(layers_of(self.file.model, done.profile or []), key=lambda layer: -(layer.ms or 0))
        write_trace(done.profile or [], f"{self.file.path.name} in ONNX Runtime, optimiser off", trace)
        report.trace = trace

    def fail(self, error: OnnxportError) -> None:
        self.report.problems += error.problems
        if self.report.status != "unavailable":
            self.report.status = error.status
