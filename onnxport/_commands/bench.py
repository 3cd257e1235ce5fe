"""`bench`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from onnxport._base.arguments import checks_types
from onnxport._base.job import Job
from onnxport._base.problems import Progress, StrPath, UsageError, listing, no_progress, reporting
from onnxport._base.shell import shell_words
from onnxport._base.specs import TensorSpec
from onnxport._commands.each_graph import for_each, graphs_of
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import output_specs
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_other_kind, refuse_overwrite
from onnxport._inputs.batches import load_batch
from onnxport._inputs.feeding import InputOptions, files_read
from onnxport._pages.writing import writes_page
from onnxport._runtime.execution import BUILT_IN, TIME_LIMIT, TimeLimits, parse_runtimes
from onnxport._runtime.profile import default_trace
from onnxport._runtime.race import BenchReport, Race
from onnxport._runtime.timing import Timing
from onnxport._verify.measure import check_tolerance
from onnxport._verify.speedup import race_against

__all__ = ["BenchReport", "bench"]


@writes_page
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
    report: StrPath | None = None,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> BenchReport:
    """Time `model`. The arguments are the options of `onnxport bench`; `source` may also be a live model."""

    def timed(graph: StrPath) -> BenchReport:
        report = BenchReport(model=str(graph), device=device, threads=threads)
        with reporting(report):
            report.runtimes = [Timing(name=name) for name in parse_runtimes(runtimes) or [BUILT_IN]]
            file = open_model(graph)
            target = Path(trace) if trace else default_trace(file.path) if profile else None
            if target:
                sources = [path for path in (source, weights) if isinstance(path, str | os.PathLike)]
                refuse_overwrite(target, [*files_read(file, inputs), *sources])
                refuse_other_kind(target, "a trace", [".json"], rb'{"traceEvents"')
            feed, report.batch = load_batch(file, inputs, batch)
            report.warnings += feed.warnings
            report.inputs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.arrays.items()]
            report.outputs = output_specs(file.model)
            race = Race(report, file, feed.arrays, warmup, TimeLimits(time_limit), progress)
            if source is None:
                race.run(repeats)
            else:
                report.threads = threads or _usable_cores()  # the same for all, in place of their own defaults
                progress("Loading the source model")
                job = _source_job(source, model, weights, args or {}, trust_pickle)
                job = replace(job, progress=progress, warnings=report.warnings)
                _, exporter, job = choose_exporter(job, framework or read_metadata(file.model).framework)
                reference = exporter.load_reference(job)
                refuse_unused_settings(job, exporter)
                race_against(reference, job, race, repeats, tolerance)
            if target:
                race.profile(repeats, target)
        return report

    whole = BenchReport(model=str(model), device=device, threads=threads)
    with reporting(whole):
        _check_counts(batch=batch, threads=threads, repeats=repeats, warmup=warmup)
        check_tolerance(tolerance)
        if source is None and (framework or weights or args or trust_pickle or tolerance is not None):
            raise UsageError("bad_option", "some of these options describe a source model. Name it with --source.")
        if len(graphs := graphs_of(model)) == 1:
            return timed(graphs[0])
        if source is not None or trace:
            message = f"--source and --trace are for one graph. Name one of {listing(map(str, graphs))}."
            raise UsageError("bad_option", message, file=model)
        whole.graphs = for_each(graphs, timed, whole)
    return whole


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


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
