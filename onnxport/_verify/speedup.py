"""Timing a file against its source model. A speed-up counts only if the two give the same answer."""

from __future__ import annotations

from onnxport._base.job import Job
from onnxport._base.problems import InvalidError, MismatchError, UsageError, listing
from onnxport._base.specs import Arrays
from onnxport._runtime.race import Race
from onnxport._runtime.timing import Timing
from onnxport._verify.comparison import Comparison
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport._verify.runs import Run


def race_against(source: Reference, job: Job, race: Race, repeats: int, tolerance: float | None) -> None:
    """Run the race with the source in it, and give each runtime that agrees with the source its speed-up."""
    report, want = race.report, _results_of(source, job, race)
    seconds = race.run(repeats, source.timed(race.feed, threads=report.threads, device=report.device))
    report.source = Timing(name=source.name)
    report.source.summarise(seconds, report.batch or 1)
    comparison = Comparison([race.file], tolerance, job.warnings)
    for row in report.runtimes:
        if not (row.median_ms and report.source.median_ms):
            continue
        failed = comparison.first_failure([run := Run(race.feed, race.outputs[row.name], want, reference=source)])
        row.max_error = run.verdict.error
        if failed:
            message = (
                f"{row.name} differs from {source.name}: {comparison.cause(failed.failure)},"
                " so there is no speed-up to report. Give the --source, --weights and --arg of the export."
            )
            race.fail(MismatchError("mismatch", message, file=race.file.path))
        else:
            row.speedup = report.source.median_ms / row.median_ms


def _results_of(source: Reference, job: Job, race: Race) -> Arrays:
    names = [info.name for info in race.wanted or race.file.model.graph.output]
    try:
        (results,) = source.run([race.feed], names)
    except ReferenceFailed as error:
        message = f"the source model does not run on this input ({error}). Name the one that was exported."
        raise InvalidError("source_failed", message, file=job.source) from None
    missing = listing(name for name in names if name not in results)
    if not results:
        message = f"the source has no output called {missing}. Export it with onnxport, which keeps its names."
        raise UsageError("unknown_output", message, file=job.source)
    if missing:
        job.warn("output_not_compared", f"{missing} went uncompared, because the source has no such output.")
    return results
