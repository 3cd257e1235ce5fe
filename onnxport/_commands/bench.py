"""`bench`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from onnxport._base.arguments import checks_types
from onnxport._base.job import Job
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    Progress,
    Report,
    StrPath,
    UnavailableError,
    UsageError,
    listing,
    no_progress,
    reporting,
)
from onnxport._base.shell import shell_words
from onnxport._base.specs import Arrays, TensorSpec
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_other_kind, refuse_overwrite
from onnxport._inputs.batches import load_batch
from onnxport._inputs.feeding import InputOptions, files_read
from onnxport._runtime.execution import (
    BUILT_IN,
    TIME_LIMIT,
    RuntimeFailed,
    TimeLimits,
    blamed,
    numeric_outputs,
    parse_runtimes,
    run_model,
)
from onnxport._runtime.profile import Layer, default_trace, layer_times, write_trace
from onnxport._runtime.timing import Timing, time_calls, turns
from onnxport._verify.judge import Judge
from onnxport._verify.measure import check_tolerance
from onnxport._verify.reference import Reference, ReferenceFailed

_PROFILED_RUNS = 10


@dataclass(kw_only=True)
class BenchReport(Report):
    model: str | None = None
    device: str = "cpu"
    threads: int | None = None
    """None where each runtime chose for itself."""
    batch: int | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    runtimes: list[Timing] = field(default_factory=list)
    source: Timing | None = None
    layers: list[Layer] = field(default_factory=list)
    """From ONNX Runtime with its optimiser off, the slowest first."""
    trace: Path | None = None


@checks_types
def bench(
    model: StrPath,
    *,
    runtimes: str | Iterable[str] | None = None,
    batch: int | None = None,
    threads: int | None = None,
    warmup: int = 5,
    repeats: int = 30,
    profile: bool = False,
    trace: StrPath | None = None,
    source: object = None,
    framework: str | None = None,
    weights: StrPath | None = None,
    args: Mapping[str, object] | None = None,
    trust_pickle: bool = False,
    tolerance: float | None = None,
    device: str = "cpu",
    time_limit: float = TIME_LIMIT,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> BenchReport:
    """Time `model`. The arguments are the options of `onnxport bench`; `source` may also be a live model."""
    report = BenchReport(model=str(model), device=device, threads=threads)
    with reporting(report):
        _check_counts(batch=batch, threads=threads, repeats=repeats, warmup=warmup)
        check_tolerance(tolerance)
        if source is None and (framework or weights or args or trust_pickle or tolerance is not None):
            raise UsageError("bad_option", "some of these options describe a source model. Name it with --source.")
        report.runtimes = [Timing(name=name) for name in parse_runtimes(runtimes) or [BUILT_IN]]
        file = open_model(model)
        trace = Path(trace) if trace else default_trace(file.path) if profile else None
        if trace:
            sources = [path for path in (source, weights) if isinstance(path, str | os.PathLike)]
            refuse_overwrite(trace, [*files_read(file, inputs), *sources])
            refuse_other_kind(trace, "a trace", [".json"], rb'{"traceEvents"')
        feed, report.batch = load_batch(file, inputs, batch)
        report.inputs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.arrays.items()]
        race = _Race(report, file, feed.arrays, warmup, TimeLimits(time_limit), progress)
        if source is not None:
            job = _source_job(source, model, weights, args or {}, trust_pickle)
            race.add_source(replace(job, progress=progress, warnings=report.warnings), framework)
        race.run(repeats)
        if source is not None:
            race.compare_with_source(tolerance)
        if trace:
            race.profile(min(repeats, _PROFILED_RUNS), trace)
    return report


def _source_job(
    source: object, model: StrPath, weights: StrPath | None, args: Mapping[str, object], trust_pickle: bool
) -> Job:
    weights = None if weights is None else os.fspath(weights)
    job = Job(model=source, weights=weights, args=args, trust_pickle=trust_pickle)
    if not isinstance(source, str | os.PathLike):
        return job
    words = ["onnxport", "bench", os.fspath(model), "--source", os.fspath(source)]
    words += [word for key, value in args.items() for word in ("--arg", f"{key}={value!r}")]
    return replace(job, model=None, source=os.fspath(source), command=shell_words(words))


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        least = 0 if name == "warmup" else 1
        if count is not None and count < least:
            raise UsageError("bad_option", f"--{name} takes a whole number from {least} up, not {count}.")


@dataclass
class _Race:
    report: BenchReport
    file: OnnxFile
    feed: Arrays
    warmup: int
    time_limits: TimeLimits
    progress: Progress

    def __post_init__(self) -> None:
        self._wanted = numeric_outputs(self.file, self.report.warnings)
        self._reference: Reference | None = None
        self._expected: Arrays = {}
        self._outputs: dict[str, Arrays] = {}

    def add_source(self, job: Job, framework: str | None) -> None:
        """Give the source and the runtimes the same number of threads, in place of their own defaults."""
        report = self.report
        report.threads = report.threads or _usable_cores()
        self.progress("Loading the source model")
        recorded = read_metadata(self.file.model).framework
        _, exporter, job = choose_exporter(job, framework or recorded)
        self._reference = exporter.load_reference(job)
        refuse_unused_settings(job, exporter)
        names = [info.name for info in self._wanted or self.file.model.graph.output]
        try:
            (self._expected,) = self._reference.run([self.feed], names)
        except ReferenceFailed as error:
            message = f"the source model does not run on this input ({error}). Name the one that was exported."
            raise InvalidError("source_failed", message, file=job.source) from None
        missing = listing(name for name in names if name not in self._expected)
        if not self._expected:
            message = f"the source has no output called {missing}. Export it with onnxport, which keeps its names."
            raise UsageError("unknown_output", message, file=job.source)
        if missing:
            job.warn("output_not_compared", f"{missing} went uncompared, because the source has no such output.")

    def run(self, repeats: int) -> None:
        report = self.report
        source = self._reference and self._reference.timed(self.feed, threads=report.threads, device=report.device)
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
        if self._reference:
            report.source = Timing(name=self._reference.name)
            report.source.summarise(source_seconds, report.batch or 1)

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
                outputs=self._wanted,
                time_limits=self.time_limits,
            )
        except (RuntimeFailed, UnavailableError) as error:
            code = error.problems[0].code
            row.status = code if isinstance(error, RuntimeFailed) or code == "no_device" else "not_installed"
            self._fail(blamed(error, row.name))
            return []
        row.version, row.cpu_nodes, self._outputs[row.name] = done.version, done.cpu_nodes, done.outputs
        report.warnings += [warning for warning in done.warnings if warning not in report.warnings]
        return done.seconds

    def compare_with_source(self, tolerance: float | None) -> None:
        """A speed-up counts only between two models that give the same answer."""
        source = self.report.source
        judge = Judge(self.file, tolerance)
        for row in self.report.runtimes:
            if not (row.median_ms and source and source.median_ms):
                continue
            verdict = judge(self.feed, self._outputs[row.name], self._expected)
            row.max_error = verdict.error
            if verdict.failure is None:
                row.speedup = source.median_ms / row.median_ms
                continue
            message = (
                f"{row.name} differs from {source.name}: {verdict.failure.description} (tolerance {judge.tolerance:g}),"
                " so there is no speed-up to report. Give the --source, --weights and --arg of the export."
            )
            self._fail(MismatchError("mismatch", message, file=self.file.path))

    def profile(self, runs: int, trace: Path) -> None:
        """With the optimiser on, fused nodes get new names, and one layer's time would be charged to another."""
        report = self.report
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
            outputs=self._wanted,
            time_limits=self.time_limits,
        )
        report.layers = layer_times(done.profile or [], runs)
        write_trace(done.profile or [], f"{self.file.path.name} in ONNX Runtime, optimiser off", trace)
        report.trace = trace

    def _fail(self, error: OnnxportError) -> None:
        self.report.problems += error.problems
        if self.report.status != "unavailable":
            self.report.status = error.status


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
