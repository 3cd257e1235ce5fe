"""Comparing two ONNX files with each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnxport._answers.accuracy import Scoring
from onnxport._answers.changes import changed_photos
from onnxport._answers.classes import labels_to_store
from onnxport._base.limits import out_of_time
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    Problem,
    Progress,
    StrPath,
    UsageError,
    listing,
    reporting,
)
from onnxport._base.specs import Arrays
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import input_specs, output_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.data import samples_in
from onnxport._inputs.feeding import InputOptions
from onnxport._inputs.labels import labels_from
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.texts import first_step, has_cache, text_samples, timed_feed
from onnxport._inputs.trials import Trial
from onnxport._inputs.values import KINDS
from onnxport._process.apart import call_apart
from onnxport._process.workers import WorkerError
from onnxport._runtime.figures import figures_of
from onnxport._runtime.half import first_overflow
from onnxport._runtime.ort import OrtError
from onnxport._runtime.timing import latencies
from onnxport._verify.cases import Case, Source
from onnxport._verify.comparison import Comparison
from onnxport._verify.criteria import BESIDE_PERPLEXITY, Criteria, Shortfall, causes, dissimilarity_of_one, remedies
from onnxport._verify.exploring import Exploration
from onnxport._verify.file_reference import FileReference
from onnxport._verify.lowered import lowered_outputs
from onnxport._verify.measure import TOLERANCE
from onnxport._verify.pairing import Pair
from onnxport._verify.parting import first_parting, show_parting
from onnxport._verify.purpose import Purpose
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
    """The options of `compare` that apply only to two files."""

    tolerance: float | None
    criteria: Criteria
    text_file: StrPath | None
    truth: str | None
    max_accuracy_drop: float | None
    with_layers: bool
    """Whether files that agree get the error of each layer too."""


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
        report.inputs, report.outputs = input_specs(first.model), output_specs(first.model)
        given = samples_in(options, limits.truth, limits.max_accuracy_drop, report.warnings)
        if limits.text_file is not None:
            texts = text_samples(limits.text_file, first.path.parent, input_specs(first.model))
            given = replace(given, data=[*given.data, *texts])
        own = labels_from(options.get("labels"))
        stored = [read_metadata(file.model).labels for file in (first, second)]
        labels = [labels_to_store(own, output_specs(first.model))] * 2 if own else stored
        if all(stored) and stored[0] != stored[1]:
            message = f"{second.path.name} has other labels, so a program that shows them gives other answers."
            report.warnings.append(Problem("interface_changed", message))
        pair = Pair(first, second, options, given, report.warnings)
        _TwoFiles(pair, report, limits.tolerance, limits.criteria).compare(labels, progress, limits.with_layers)
    if report.accuracy:
        with reporting(report):
            report.accuracy.require_kept(report.warnings)
    return report


class _TwoFiles:
    """Outputs of one precision must agree within the tolerance. The others must keep their answers."""

    def __init__(self, pair: Pair, report: CompareReport, tolerance: float | None, criteria: Criteria) -> None:
        self._pair, self._report, self._samples = pair, report, pair.samples
        self._real = pair.samples.feeds if pair.samples.dataset else []
        lowered, precision = lowered_outputs(pair.first, pair.second, pair.outputs)
        self._criteria = replace(criteria, precision=precision)
        self._lowered = list(pair.outputs) if criteria.given else lowered if tolerance is None else []
        """The outputs that the criteria judge."""
        self._strict = [name for name in pair.outputs if tolerance is not None or name not in self._lowered]
        self._reference = FileReference(pair.first.path, optimise=True, session=pair.sessions[0])
        self._comparison = Comparison([pair.first], tolerance, report.warnings)
        report.input, report.reference, report.samples = pair.samples.origin, "model", pair.samples.total
        report.verification = found = self._comparison.result
        found.reference, found.name = "model", pair.first.path.name
        report.tolerance = found.tolerance = self._comparison.tolerance if self._strict else None

    def compare(self, labels: Labels, progress: Progress, with_layers: bool) -> None:
        pair, report = self._pair, self._report
        if self._lowered and self._samples.dataset:
            self._samples.dataset.require_known_preparation("the similarity")
        purpose = Purpose.of(pair.first.model, labels[0] or labels[1])
        shortfalls, failed, feeds = self._on_samples(purpose, labels, progress)
        if shortfalls := shortfalls or self._shortfall_at_other_sizes(purpose):
            raise self._mismatch(causes(shortfalls), feeds, report.min_similarity, remedies(shortfalls))
        fault = ""
        if not failed and (failed := self._comparison.first_failure(self._further_runs())):
            fault = f"on {failed.labels[0]}{self._show_sizes(failed.feed)}, "
            feeds = failed.feed, pair.for_second(failed.feed)
        if failed:
            fault, error = fault + self._comparison.cause(failed.failure), failed.failure.error
            report.max_error = max(report.max_error or 0, error)
            raise self._mismatch(fault, feeds, None, "pass --tolerance or --min-similarity" * math.isfinite(error))
        if len(self._strict) == len(pair.outputs):
            report.max_error = report.verification.max_error
        if pair.lost:
            remedy = "cut the first file alike with `onnxport optimize --output`"
            raise self._mismatch(f"it does not give {listing(pair.lost)}", feeds, report.min_similarity, remedy)
        if (report.max_error or 0) > (report.tolerance or TOLERANCE):
            self._find_parting(feeds, None)
        elif with_layers:
            self._find_parting(feeds, None, math.inf)
        for layer in report.verification.layers:  # the files passed, wherever they part
            layer.diverges = False
        self._comparison.require_proof()

    def _on_samples(
        self, purpose: Purpose, labels: Labels, progress: Progress
    ) -> tuple[list[Shortfall], Run | None, Feeds]:
        """Go through all of them once, for every figure. Of the lowered outputs, it counts whether they vary.

        Returns how those fall short, the first run that differs, and the input with the largest error.
        """
        pair, report, samples, dataset = self._pair, self._report, self._samples, self._samples.dataset
        whole = Tally(purpose)
        judged = whole if len(self._lowered) == len(pair.outputs) else Tally(purpose)
        scoring = Scoring(dataset, labels[1], labels[0]) if dataset and dataset.truth else None
        failed, worst, kinds = None, None, [samples.label]
        for batch in dataset.batches(progress, "Running both models") if dataset else samples.batches:
            feeds, error = (batch.feed, pair.second_feed(batch)), whole.error
            got, want = pair.results(*feeds)
            whole.add(got, want, batch.rows, batch.feed)
            worst = feeds if worst is None or whole.error > error else worst
            if judged is not whole:
                judged.add(self._of_lowered(got), self._of_lowered(want), batch.rows, batch.feed)
            if scoring:
                scoring.add(batch, got, want)
            report.changed += changed_photos(dataset, batch, got, want, labels[0] or labels[1])
            strict = {name: got[name] if name in self._strict else want[name] for name in want}
            run = Run(batch.feed, strict, want, kinds, reference=self._reference, origin=origin_of(samples))
            failed = failed or self._comparison.first_failure([run])
        report.accuracy = scoring.accuracy() if scoring else None
        self._measure(whole)
        assert worst is not None
        if not self._lowered:
            return [], failed, worst
        self._criteria.require_use(found := judged.result())
        self._criteria.describe_limits(found, report)
        return self._criteria.shortfalls(found), failed, worst

    def _of_lowered(self, results: Arrays) -> Arrays:
        return {name: results[name] for name in self._lowered}

    def _measure(self, tally: Tally) -> None:
        pair, report, first = self._pair, self._report, self._samples.batches[0]
        with suppress(UsageError):  # there is no cosine without finite values
            self._criteria.describe(tally.result(), report)
        report.before, report.after = figures_of(pair.first), figures_of(pair.second)
        timed = zip(pair.timed, (first.feed, pair.second_feed(first)), strict=True)
        times = latencies([functools.partial(session.run, timed_feed(feed, session.run)) for session, feed in timed])
        report.before.latency_ms, report.after.latency_ms = times

    def _shortfall_at_other_sizes(self, purpose: Purpose) -> list[Shortfall]:
        """These inputs are less like real ones, so they may be three times as far from a cosine of 1."""
        if not (self._lowered and (plan := self._pair.plan)):
            return []
        least = self._report.min_similarity or BESIDE_PERPLEXITY
        source = Source(self._reference, self._lowered, plan, self._real)
        for trial in (trial for trial in plan.trials(brief=True) if trial.is_far and not trial.is_spare):
            try:
                case = self._case_like_samples(source, trial)
                got = self._pair.results_of_second(case.feed)
                found = Tally(purpose).add(self._of_lowered(got), case.want, 1, case.feed).result()
                shortfalls = dissimilarity_of_one(found, 1 - 3 * (1 - least))
            except (ReferenceFailed, UsageError):
                continue
            except OrtError as error:
                shortfalls = [Shortfall(f"ONNX Runtime fails ({error})", "", math.inf)]
            for shortfall in shortfalls:
                return [
                    shortfall._replace(cause=f"on {case.labels[0]}{self._show_sizes(case.feed)}, {shortfall.cause}")
                ]
            self._comparison.note_sizes(case.feed)
        return []

    def _case_like_samples(self, source: Source, trial: Trial) -> Case:
        """A lower precision suits only the values that it was made for. Raises `ReferenceFailed`."""
        label, feed = next(source.plan.cut_from(self._real, trial), (KINDS["normal"], None))
        feed = feed or source.case(replace(trial, kinds=["normal"])).feed
        feed = first_step(feed, specs) if has_cache(specs := self._pair.specs) else feed  # not a made-up cache
        return Case(feed, source.ask(feed), [label])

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

    def _find_parting(self, feeds: Sequence[Arrays], least: float | None, tolerance: float | None = None) -> None:
        for session in (*self._pair.sessions, *self._pair.timed):  # the search loads both files again
            session.close()
        report, files = self._report, (self._pair.first, self._pair.second)
        found = first_parting(files, feeds, tolerance or report.tolerance or TOLERANCE, least)
        report.parting, report.verification.layers = found

    def _mismatch(self, fault: str, feeds: Sequence[Arrays], least: float | None, remedy: str) -> MismatchError:
        self._find_parting(feeds, least)
        report, parting = self._report, self._report.parting
        report.verification.verdict = "differs"
        place, where = (f" They part at {show_parting(parting)}.", parting.tensor) if parting else ("", None)
        if (side := self._pair.half) is not None:
            overflow = first_overflow((self._pair.first, self._pair.second)[side], feeds[side])
            place = f" {overflow}" if overflow else place
        message = f"it differs from {report.model}: {fault}.{place}"
        advice = f"If that is acceptable, {remedy}." if remedy else "Check how the second file was made."
        return MismatchError("mismatch", message, advice=advice, file=self._pair.second.path, where=where)
