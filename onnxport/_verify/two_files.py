"""Comparing two ONNX files with each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnxport._answers.accuracy import Scoring
from onnxport._answers.classes import labels_to_store
from onnxport._base.limits import out_of_time
from onnxport._base.problems import InvalidError, MismatchError, Problem, Progress, UsageError, listing, reporting
from onnxport._base.specs import Arrays
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import output_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.data import samples_in
from onnxport._inputs.feeding import InputOptions
from onnxport._inputs.labels import labels_from
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.trials import Trial
from onnxport._process.apart import call_apart
from onnxport._process.workers import WorkerError
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError
from onnxport._runtime.timing import latencies
from onnxport._verify.cases import Case, Source
from onnxport._verify.columns import Columns
from onnxport._verify.comparison import Comparison
from onnxport._verify.exploring import Exploration
from onnxport._verify.file_reference import FileReference
from onnxport._verify.lowered import lowered_outputs
from onnxport._verify.measure import TOLERANCE
from onnxport._verify.pairing import Pair
from onnxport._verify.parting import first_parting, show_parting
from onnxport._verify.reference import ReferenceFailed
from onnxport._verify.results import CompareReport
from onnxport._verify.runs import Run, origin_of
from onnxport._verify.similarity import Tally

Labels = Sequence[Sequence[str] | None]
"""Those of each file."""
Feeds = tuple[Arrays, Arrays]
"""One input, as each of the files takes it."""


@dataclass(frozen=True)
class Limits:
    """The options of `compare` that say how alike two files must be."""

    tolerance: float | None
    min_similarity: float | None
    truth: str | None
    max_accuracy_drop: float | None


def compare_files(
    report: CompareReport, options: InputOptions, limits: Limits, seconds: float, progress: Progress
) -> CompareReport:
    """Compare the two files that the report names, in a process that the time limit can stop."""
    try:
        return call_apart(functools.partial(_compare_here, report, options, limits), seconds, progress)
    except WorkerError as error:
        if error.kind == "timeout":
            raise out_of_time(seconds, str(report.model)) from None
        message, advice = f"ONNX Runtime crashed on one of the files: {error}.", "Run `onnxport check` on both."
        raise InvalidError("crashed", message, advice=advice) from None


def _compare_here(report: CompareReport, options: InputOptions, limits: Limits, progress: Progress) -> CompareReport:
    with reporting(report):
        first, second = (open_model(str(path)) for path in (report.model, report.other))
        given = samples_in(options, limits.truth, limits.max_accuracy_drop, report.warnings)
        own = labels_from(options.get("labels"))
        stored = [read_metadata(file.model).labels for file in (first, second)]
        labels = [labels_to_store(own, output_specs(first.model))] * 2 if own else stored
        if all(stored) and stored[0] != stored[1]:
            message = f"{second.path.name} has other labels, so a program that shows them gives other answers."
            report.warnings.append(Problem("interface_changed", message))
        pair = Pair(first, second, options, given, report.warnings)
        _TwoFiles(pair, report, limits.tolerance, limits.min_similarity).compare(labels, progress)
    if report.accuracy:
        with reporting(report):
            report.accuracy.require_kept(report.warnings)
    return report


class _TwoFiles:
    """Outputs of one precision must agree within the tolerance. The others need only be similar."""

    def __init__(self, pair: Pair, report: CompareReport, tolerance: float | None, least: float | None) -> None:
        self._pair, self._report, self._samples = pair, report, pair.samples
        self._real = pair.samples.feeds if pair.samples.dataset else []
        self._limits = dict.fromkeys(pair.outputs, least) if least else {}
        """The least similarity of each output that is judged by that."""
        if tolerance is None and least is None:
            self._limits = lowered_outputs(pair.first, pair.second, pair.outputs)
        self._strict = [name for name in pair.outputs if tolerance is not None or name not in self._limits]
        self._reference = FileReference(pair.first.path, optimise=True, session=pair.sessions[0])
        self._comparison = Comparison([pair.first], tolerance, report.warnings)
        report.input, report.reference, report.samples = pair.samples.origin, "model", pair.samples.total
        report.verification = found = self._comparison.result
        found.reference, found.name = "model", pair.first.path.name
        report.tolerance = found.tolerance = self._comparison.tolerance if self._strict else None
        report.min_similarity = min(self._limits.values(), default=None)

    def compare(self, labels: Labels, progress: Progress) -> None:
        pair, report = self._pair, self._report
        if self._limits and self._samples.dataset:
            self._samples.dataset.require_known_preparation("the similarity")
        fault, failed, feeds = self._on_samples(labels, progress)
        if fault := fault or self._shortfall_at_other_sizes():
            raise self._mismatch(fault, feeds, report.min_similarity, "lower --min-similarity")
        if not failed and (failed := self._comparison.first_failure(self._further_runs())):
            fault = f"on {failed.labels[0]}{self._show_sizes(failed.feed)}, "
            feeds = failed.feed, pair.for_second(failed.feed)
        if failed:
            fault, error = (fault or "") + self._comparison.cause(failed.failure), failed.failure.error
            report.max_error = max(report.max_error or 0, error)
            raise self._mismatch(fault, feeds, None, "pass --tolerance or --min-similarity" * math.isfinite(error))
        if len(self._strict) == len(pair.outputs):
            report.max_error = report.verification.max_error
        if pair.lost:
            remedy = "cut the first file alike with `onnxport optimize --output`"
            raise self._mismatch(f"it does not give {listing(pair.lost)}", feeds, report.min_similarity, remedy)
        if (report.max_error or 0) > (report.tolerance or TOLERANCE):
            self._find_parting(feeds, None)
        self._comparison.require_proof()

    def _on_samples(self, labels: Labels, progress: Progress) -> tuple[str | None, Run | None, Feeds]:
        """Go through all of them once, for every figure. Of the outputs with a limit, it counts whether they vary.

        Returns how the similarity falls short, the first run that differs, and the input with the largest error.
        """
        pair, report, samples, dataset = self._pair, self._report, self._samples, self._samples.dataset
        whole, each = Tally(labels[0] or labels[1]), {name: Tally() for name in self._limits}
        scoring = Scoring(dataset, labels[1], labels[0]) if dataset and dataset.truth else None
        failed, worst, kinds = None, None, [dataset.label if dataset else "made-up values"]
        for batch in dataset.batches(progress, "Running both models") if dataset else samples.batches:
            feeds, error = (batch.feed, pair.second_feed(batch)), whole.error
            got, want = pair.results(*feeds)
            whole.add(got, want, batch.rows)
            worst = feeds if worst is None or whole.error > error else worst
            for name, tally in each.items():
                tally.add({name: got[name]}, {name: want[name]}, batch.rows)
            if scoring:
                scoring.add(batch, got, want)
            strict = {name: got[name] if name in self._strict else want[name] for name in want}
            run = Run(batch.feed, strict, want, kinds, reference=self._reference, origin=origin_of(samples))
            failed = failed or self._comparison.first_failure([run])
        report.accuracy = scoring.accuracy() if scoring else None
        self._measure(whole)
        assert worst is not None
        return _shortfall(each, self._limits), failed, worst

    def _measure(self, tally: Tally) -> None:
        pair, report, first = self._pair, self._report, self._samples.batches[0]
        with suppress(UsageError):  # there is no cosine without finite values
            found = tally.result()
            report.similarity, report.max_error = found.similarity, found.max_error
            report.top_class_agreement = found.top_class_agreement
        report.before, report.after = figures_of(pair.first), figures_of(pair.second)
        timed = zip(pair.sessions, (first.feed, pair.second_feed(first)), strict=True)
        times = latencies([functools.partial(session.run, feed) for session, feed in timed])
        report.before.latency_ms, report.after.latency_ms = times

    def _shortfall_at_other_sizes(self) -> str | None:
        """These inputs are less like real ones, so they may be three times as far from a cosine of 1."""
        if not (self._limits and (plan := self._pair.plan)):
            return None
        source = Source(self._reference, list(self._limits), plan, self._real)
        wider = {name: 1 - 3 * (1 - least) for name, least in self._limits.items()}
        for trial in (trial for trial in plan.trials(brief=True) if trial.is_far and not trial.is_spare):
            try:
                case = self._case_like_samples(source, trial)
                got = self._pair.results_of_second(case.feed)
                tallies = {name: Tally() for name in wider}
                for name, tally in tallies.items():
                    tally.add({name: got[name]}, {name: case.want[name]}, 1)
                fault = _shortfall(tallies, wider, by_columns=False)
            except (ReferenceFailed, UsageError):
                continue
            except OrtError as error:
                fault = f"ONNX Runtime fails ({error})"
            if fault:
                return f"on {case.labels[0]}{self._show_sizes(case.feed)}, {fault}"
            self._comparison.note_sizes(case.feed)
        return None

    def _case_like_samples(self, source: Source, trial: Trial) -> Case:
        """A lower precision suits only the values that it was made for. Raises `ReferenceFailed`."""
        for label, feed in source.plan.cut_from(self._real, trial):
            return Case(feed, source.ask(feed), [label])
        return source.case(replace(trial, kinds=["normal"]))

    def _further_runs(self) -> Iterator[Run]:
        """Other sizes and values."""
        pair, strict = self._pair, self._strict
        if strict and pair.plan:
            source, warnings = Source(self._reference, strict, pair.plan, self._real), self._report.warnings
            exploring = Exploration(source, lambda case: pair.results_of_second(case.feed), self._comparison, warnings)
            yield from exploring.runs(pair.plan.trials())
            yield from exploring.until_proven()

    def _show_sizes(self, feed: Arrays) -> str:
        sizes = [f"{axis.removeprefix('?')} {size}" for axis, size in sizes_in(feed, self._pair.specs).items()]
        return f" with {listing(sizes)}" if sizes else ""

    def _find_parting(self, feeds: Sequence[Arrays], least: float | None) -> None:
        for session in self._pair.sessions:  # the search loads both files again
            session.close()
        files = self._pair.first, self._pair.second
        self._report.parting = first_parting(files, feeds, self._report.tolerance or TOLERANCE, least)

    def _mismatch(self, fault: str, feeds: Sequence[Arrays], least: float | None, remedy: str) -> MismatchError:
        self._find_parting(feeds, least)
        report, parting = self._report, self._report.parting
        report.verification.verdict = "differs"
        place, where = (f" They part at {show_parting(parting)}.", parting.tensor) if parting else ("", None)
        message = f"it differs from {report.model}: {fault}.{place}"
        advice = f"If that is acceptable, {remedy}." if remedy else "Check how the second file was made."
        return MismatchError("mismatch", message, advice=advice, file=self._pair.second.path, where=where)


def _shortfall(tallies: Mapping[str, Tally], limits: Mapping[str, float], *, by_columns: bool = True) -> str | None:
    for name, least in limits.items():
        found = tallies[name].result()
        if not (found if by_columns else replace(found, columns=Columns())).meets(least):
            return found.shortfall(least)
    return None
