"""Comparing two ONNX files with each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnxport._base.limits import out_of_time
from onnxport._base.problems import InvalidError, MismatchError, UsageError, listing, reporting
from onnxport._base.specs import Arrays
from onnxport._formats.metadata import read_metadata
from onnxport._formats.opening import open_model
from onnxport._inputs.feeding import InputOptions, check_input_options
from onnxport._inputs.samples import every_feed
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
from onnxport._verify.similarity import similarity_of

Results = Sequence[Arrays]
_LABELS = {"data": "your data", "image": "your photos", "random": "made-up values"}


def compare_files(
    report: CompareReport, options: InputOptions, tolerance: float | None, min_similarity: float | None, seconds: float
) -> CompareReport:
    """Compare the two files that the report names, in a process that the time limit can stop."""
    try:
        return call_apart(functools.partial(_compare_here, report, options, tolerance, min_similarity), seconds)
    except WorkerError as error:
        if error.kind == "timeout":
            raise out_of_time(seconds, str(report.model)) from None
        message, advice = f"ONNX Runtime crashed on one of the files: {error}.", "Run `onnxport check` on both."
        raise InvalidError("crashed", message, advice=advice) from None


def _compare_here(
    report: CompareReport, options: InputOptions, tolerance: float | None, min_similarity: float | None
) -> CompareReport:
    with reporting(report):
        first, second = (open_model(str(path)) for path in (report.model, report.other))
        check_input_options(options)
        _TwoFiles(Pair(first, second, options, report.warnings), report, tolerance, min_similarity).compare()
    return report


class _TwoFiles:
    """Outputs of one precision must agree within the tolerance. The others need only be similar."""

    def __init__(self, pair: Pair, report: CompareReport, tolerance: float | None, least: float | None) -> None:
        self._pair, self._report, self._samples = pair, report, pair.samples
        self._real = pair.samples.feeds if pair.data else []
        self._limits = dict.fromkeys(pair.outputs, least) if least else {}
        """The least similarity of each output that is judged by that."""
        if tolerance is None and least is None:
            self._limits = lowered_outputs(pair.first, pair.second, pair.outputs)
        self._strict = [name for name in pair.outputs if tolerance is not None or name not in self._limits]
        self._reference = FileReference(pair.first.path, optimise=True, session=pair.sessions[0])
        self._comparison = Comparison([pair.first], tolerance, report.warnings)
        report.input, report.reference, report.samples = pair.samples.origin, "model", sum(pair.samples.rows)
        report.verification = found = self._comparison.result
        found.reference, found.name = "model", pair.first.path.name
        report.tolerance = found.tolerance = self._comparison.tolerance if self._strict else None
        report.min_similarity = min(self._limits.values(), default=None)

    def compare(self) -> None:
        pair, report, samples = self._pair, self._report, self._samples
        if self._limits or not pair.data:  # otherwise all of the data is compared
            report.warnings += samples.warnings
        if self._limits:
            samples.require_known_preparation("the similarity")
        got, want = zip(*map(pair.results, samples.feeds, pair.second_feeds), strict=True)
        self._measure(got, want)
        worst = max(range(len(got)), key=lambda index: _error(got[index], want[index]))
        feeds = samples.feeds[worst], pair.second_feeds[worst]
        if fault := _shortfall(got, want, samples.rows, self._limits) or self._shortfall_at_other_sizes():
            raise self._mismatch(fault, feeds, report.min_similarity, "lower --min-similarity")
        if failed := self._comparison.first_failure(self._runs(got, want)):
            fault, error = self._comparison.cause(failed.failure), failed.failure.error
            if not any(failed.feed is feed for feed in samples.feeds):
                fault = f"on {failed.labels[0]}{self._show_sizes(failed.feed)}, {fault}"
                feeds = failed.feed, pair.for_second(failed.feed)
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

    def _measure(self, got: Results, want: Results) -> None:
        pair, report = self._pair, self._report
        with suppress(UsageError):  # there is no cosine without finite values
            found = similarity_of(got, want, self._samples.rows, read_metadata(pair.first.model).labels)
            report.similarity, report.max_error = found.similarity, found.max_error
            report.top_class_agreement = found.top_class_agreement
        report.before, report.after = figures_of(pair.first), figures_of(pair.second)
        timed = zip(pair.sessions, (self._samples.feeds[0], pair.second_feeds[0]), strict=True)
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
                fault = _shortfall([got], [case.want], [1], wider, by_columns=False)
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

    def _runs(self, got: Results, want: Results) -> Iterator[Run]:
        """The samples, and then other sizes and values. Of the other outputs, it only counts whether they vary."""
        pair, strict, labels = self._pair, self._strict, [_LABELS[self._samples.origin]]
        results: Iterable[tuple[Arrays, Arrays, Arrays]] = zip(self._samples.feeds, got, want, strict=True)
        if strict and pair.data:
            results = ((feed, *pair.results(feed, pair.for_second(feed))) for feed in every_feed(pair.specs, pair.data))
        for feed, ours, theirs in results:
            ours = {name: ours[name] if name in strict else theirs[name] for name in theirs}
            yield Run(feed, ours, theirs, labels, reference=self._reference, origin=origin_of(self._samples))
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


def _shortfall(
    got: Results, want: Results, rows: Sequence[int], limits: Mapping[str, float], *, by_columns: bool = True
) -> str | None:
    for name, least in limits.items():
        ours, theirs = ([{name: results[name]} for results in side] for side in (got, want))
        found = similarity_of(ours, theirs, rows)
        if not (found if by_columns else replace(found, columns=Columns())).meets(least):
            return found.shortfall(least)
    return None


def _error(got: Mapping[str, Any], want: Mapping[str, Any]) -> float:
    try:
        return similarity_of([got], [want], [1]).max_error
    except UsageError:
        return 0.0
