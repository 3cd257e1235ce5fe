"""Comparing two ONNX files with each other."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from onnxport._base.limits import out_of_time
from onnxport._base.problems import InvalidError, MismatchError, Problem, UsageError, listing, reporting
from onnxport._base.specs import Arrays, TensorSpec, show_shape
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, declare_shape, input_specs, output_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.data import read_samples
from onnxport._inputs.feeding import InputOptions, check_input_options
from onnxport._inputs.samples import Samples, has_plain_inputs, made_up_samples, photo_files, real_samples
from onnxport._inputs.sizes import chosen_sizes, sizes_in
from onnxport._inputs.trials import InputHints, Plan
from onnxport._process.apart import call_apart
from onnxport._process.workers import WorkerError
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session
from onnxport._runtime.timing import latencies
from onnxport._verify.cases import Case, Source
from onnxport._verify.comparison import Comparison
from onnxport._verify.exploring import Exploration
from onnxport._verify.file_reference import FileReference
from onnxport._verify.measure import TOLERANCE
from onnxport._verify.outputs import Outputs
from onnxport._verify.parting import first_parting, show_parting
from onnxport._verify.results import CompareReport
from onnxport._verify.runs import Run
from onnxport._verify.similarity import MIN_SIMILARITY, similarity_of

Results = Sequence[Mapping[str, Any]]
_LABELS = {"data": "your data", "image": "your photos", "random": "made-up values"}
_LOW_PRECISIONS = {"int8": ("int8", "uint8", "int4", "uint4"), "fp16": ("float16", "bfloat16")}
_LOWERED_SHARE = 0.15
"""An output is of lower precision in one file if the share of its weights that are so differs by this much."""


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
        Pair(first, second, report).compare(options, tolerance, min_similarity)
    return report


@dataclass
class Pair:
    first: OnnxFile
    second: OnnxFile
    report: CompareReport
    _plan: Plan | None = None
    """Of further inputs, unless the models take a photo or something other than tensors."""

    def compare(self, options: InputOptions, tolerance: float | None, min_similarity: float | None) -> None:
        """Outputs of one precision must agree within the tolerance. The others need only be similar."""
        report, files = self.report, (self.first, self.second)
        check_input_options(options)
        self._outputs = self._paired_outputs()
        self._sessions = [_load(file) for file in files]
        samples, others = self._samples(options)
        report.input, report.reference, report.samples = samples.origin, "model", sum(samples.rows)
        report.warnings += samples.warnings
        limits = dict.fromkeys(self._outputs, min_similarity) if min_similarity else {}
        if tolerance is None and min_similarity is None:
            limits = self._lowered()
        if limits:
            samples.require_known_preparation("the similarity")
        want = [{n: found[n] for n in self._outputs} for found in _run(self._sessions[0], samples.feeds, self.first)]
        got = [self._as_first(found) for found in _run(self._sessions[1], others, self.second)]
        self._measure(got, want, samples, others)

        comparison = Comparison([self.first], tolerance, report.warnings)
        report.verification = comparison.result
        report.verification.reference, report.verification.name = "model", self.first.path.name
        strict = [name for name in self._outputs if tolerance is not None or name not in limits]
        report.min_similarity = min(limits.values(), default=None)
        report.tolerance = report.verification.tolerance = comparison.tolerance if strict else None
        fault = self._shortfall(got, want, samples, limits)
        worst = max(range(len(got)), key=lambda index: _error(got[index], want[index]))
        feeds, least = (samples.feeds[worst], others[worst]), report.min_similarity if fault else None
        if not fault and (failed := comparison.first_failure(self._runs(comparison, got, want, samples, strict))):
            fault = comparison.cause(failed.failure)
            if not any(failed.feed is feed for feed in samples.feeds):
                sizes = listing(f"{a.removeprefix('?')} {n}" for a, n in sizes_in(failed.feed, self._specs).items())
                fault = f"on {failed.labels[0]}{f' with {sizes}' if sizes else ''}, {fault}"
                feeds = failed.feed, self._for_second(failed.feed)
        del self._sessions
        if fault or (report.max_error or 0) > (report.tolerance or TOLERANCE):
            report.parting = first_parting(files, feeds, report.tolerance or TOLERANCE, least)
        if fault:
            raise self._mismatch(fault, "lower --min-similarity" if least else "pass --tolerance or --min-similarity")
        comparison.require_proof()

    def _measure(self, got: Results, want: Results, samples: Samples, others: Sequence[Arrays]) -> None:
        report = self.report
        with suppress(UsageError):  # there is no cosine without finite values
            found = similarity_of(got, want, samples.rows, read_metadata(self.first.model).labels)
            report.similarity, report.max_error = found.similarity, found.max_error
            report.top_class_agreement = found.top_class_agreement
        report.before, report.after = map(figures_of, (self.first, self.second))
        calls = [functools.partial(s.run, f[0]) for s, f in zip(self._sessions, (samples.feeds, others), strict=True)]
        report.before.latency_ms, report.after.latency_ms = latencies(calls)

    def _lowered(self) -> dict[str, float]:
        """The least similarity of each output that one file computes at a lower precision than the other."""
        first, second = Outputs(self.first.model), Outputs(self.second.model)
        limits = {}
        for ours, theirs in ((first[name], second[other]) for name, other in self._outputs.items()):
            if theirs.tolerance > ours.tolerance:
                limits[ours.name] = MIN_SIMILARITY["fp16"]
            for precision, types in _LOW_PRECISIONS.items():
                if abs(_share(ours.weights, types) - _share(theirs.weights, types)) >= _LOWERED_SHARE:
                    limits[ours.name] = min(MIN_SIMILARITY[precision], limits.get(ours.name, 1))
        return limits

    def _shortfall(self, got: Results, want: Results, samples: Samples, limits: Mapping[str, float]) -> str | None:
        for name, least in limits.items():
            ours, theirs = ([{name: results[name]} for results in side] for side in (got, want))
            found = similarity_of(ours, theirs, samples.rows)
            if not found.meets(least):
                return found.shortfall(least)
        return None

    def _runs(
        self, comparison: Comparison, got: Results, want: Results, samples: Samples, strict: Sequence[str]
    ) -> Iterator[Run]:
        """The samples, and then other sizes and values. Of the other outputs, it only counts whether they vary."""
        reference = FileReference(self.first.path, optimise=True, session=self._sessions[0])
        is_made_up = samples.origin == "random"
        for feed, ours, theirs in zip(samples.feeds, got, want, strict=True):
            ours = {name: ours[name] if name in strict else theirs[name] for name in theirs}
            yield Run(feed, ours, theirs, [_LABELS[samples.origin]], reference=reference, is_made_up=is_made_up)
        if strict and self._plan:
            source = Source(reference, strict, self._plan, [] if is_made_up else samples.feeds)
            exploration = Exploration(source, self._results_of_second, comparison, self.report.warnings)
            yield from exploration.runs(self._plan.trials())
            yield from exploration.until_proven()

    def _results_of_second(self, case: Case) -> Arrays:
        return self._as_first(self._sessions[1].run(self._for_second(case.feed)))

    def _as_first(self, results: Arrays) -> Arrays:
        return {name: results[other] for name, other in self._outputs.items()}

    def _for_second(self, feed: Arrays) -> Arrays:
        return {str(spec.name): _cast(feed[name], spec.dtype) for name, spec in self._partners.items() if name in feed}

    def _mismatch(self, fault: str, remedy: str) -> MismatchError:
        report = self.report
        report.verification.verdict = "differs"
        place = f" They part at {show_parting(report.parting)}." if report.parting else ""
        message, advice = f"it differs from {report.model}: {fault}.{place}", f"If that is acceptable, {remedy}."
        where = report.parting.tensor if report.parting else None
        return MismatchError("mismatch", message, advice=advice, file=self.second.path, where=where)

    def _note_renamed(self, kind: str, pairs: Mapping[str, str]) -> None:
        if renamed := [f"{name!r} with {other!r}" for name, other in pairs.items() if name != other]:
            message = f"the {kind} have other names in {self.report.other}, so they were paired in order"
            advice = "A program that calls it must use the new names."
            self.report.warnings.append(Problem("renamed", f"{message}: {listing(renamed)}. {advice}"))

    def _paired_outputs(self) -> dict[str, str]:
        """For each output of the first that is compared, its name in the second."""
        ours, theirs = ([str(spec.name) for spec in output_specs(file.model)] for file in (self.first, self.second))
        pairs = _paired(ours, theirs)
        if not pairs:
            message = f"the models share no output: one gives {listing(ours)}, and the other {listing(theirs)}."
            raise UsageError("different_interface", message, advice="Cut them alike with `onnxport optimize --output`.")
        if left := [name for name in ours if name not in pairs] + [n for n in theirs if n not in pairs.values()]:
            message = f"{listing(left)} went uncompared, because only one of the models gives that."
            self.report.warnings.append(Problem("output_not_compared", message))
        self._note_renamed("outputs", pairs)
        return pairs

    def _samples(self, options: InputOptions) -> tuple[Samples, list[Arrays]]:
        """The first model's feeds, and the same for the second. Each prepares a photo in its own way."""
        files, given = (self.first, self.second), {key: value for key, value in options.items() if value is not None}
        data = read_samples(options.get("data"))
        ours, theirs = (input_specs(file.model, [name for item in data for name in item.arrays]) for file in files)
        metadata, other_metadata = (read_metadata(file.model) for file in files)
        if (image := options.get("image")) is not None:
            photos = photo_files([str(image)])
            samples = real_samples(ours, metadata, (), photos, given)
            takes_pixels = [spec.dtype for spec in theirs] == ["uint8"] != [spec.dtype for spec in ours]
            if not other_metadata.preprocessing and not takes_pixels:
                other_metadata = metadata
            own = {} if takes_pixels and other_metadata.preprocessing else given
            return samples, real_samples(theirs, other_metadata, (), photos, own).feeds
        names = _paired([str(spec.name) for spec in theirs], [str(spec.name) for spec in ours])
        if missing := [str(spec.name) for spec in theirs if spec.name not in names]:
            message = f"it takes {listing(missing)}, which {self.report.model} does not."
            advice = "Name the files the other way round."
            raise UsageError("different_interface", message, advice=advice, file=self.second.path)
        self._partners = {names[str(spec.name)]: spec for spec in theirs}
        self._note_renamed("inputs", {name: str(spec.name) for name, spec in self._partners.items()})
        self._specs = [_common(spec, self._partners.get(str(spec.name), spec)) for spec in ours]
        model, dims = copy.deepcopy(self.first.model), options.get("dims") or {}
        shapes = {spec.name: spec.shape for spec in self._specs}
        for info in model.graph.input:
            if (shape := shapes.get(info.name)) is not None:
                declare_shape(info, shape)
        try:
            run = self._sessions[0].run
            samples = real_samples(self._specs, metadata, data, (), {}) if data else made_up_samples(model, dims, run)
        except OrtError as error:
            raise _fails(self.first, error) from None
        if has_plain_inputs(model) and None not in shapes.values():
            seen = sizes_in(samples.feeds[0], self._specs) if data else {}
            sizes = chosen_sizes(self._specs, metadata, dims) | {axis: size for axis, size in seen.items() if size}
            self._plan = Plan(model, InputHints(), sizes, only_real=bool(data))
        return samples, [self._for_second(feed) for feed in samples.feeds]


def _paired(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """By name, and what is left by position, if as many are left on each side."""
    pairs = {name: name for name in ours if name in theirs}
    rest = [[name for name in names if name not in pairs] for names in (ours, theirs)]
    return pairs | (dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {})


def _common(ours: TensorSpec, theirs: TensorSpec) -> TensorSpec:
    """The shape that both models take."""
    if ours.shape is None or theirs.shape is None:
        return replace(ours, shape=theirs.shape if ours.shape is None else ours.shape)
    pairs = list(zip(ours.shape, theirs.shape, strict=False))
    if len(ours.shape) != len(theirs.shape) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        message = f"no input fits both: {ours.name!r} is {show_shape(ours.shape)} and {show_shape(theirs.shape)}."
        advice = "Pass --image, which is prepared for each, or change one with `onnxport optimize --input`."
        raise UsageError("different_interface", message, advice=advice)
    return replace(ours, shape=tuple(b if isinstance(b, int) else a for a, b in pairs))


def _cast(value: Any, dtype: str | None) -> Any:
    return value.astype(dtype, copy=False) if dtype and hasattr(value, "astype") else value


def _share(weights: Mapping[str, int], types: Sequence[str]) -> float:
    return sum(weights.get(dtype, 0) for dtype in types) / max(1, sum(weights.values()))


def _error(got: Mapping[str, Any], want: Mapping[str, Any]) -> float:
    try:
        return similarity_of([got], [want], [1]).max_error
    except UsageError:
        return 0.0


def _load(file: OnnxFile) -> Session:
    try:
        return Session(file.path, threads=1)
    except OrtError as error:
        message, advice = f"ONNX Runtime cannot load it: {error}.", "Run `onnxport check` on it."
        raise InvalidError("does_not_load", message, advice=advice, file=file.path) from None


def _run(session: Session, feeds: Sequence[Arrays], file: OnnxFile) -> list[Arrays]:
    try:
        return [session.run(feed) for feed in feeds]
    except OrtError as error:
        raise _fails(file, error) from None


def _fails(file: OnnxFile, error: OrtError) -> InvalidError:
    advice = "Pass inputs that it takes with --data, or working sizes with --dim."
    return InvalidError("does_not_run", f"ONNX Runtime cannot run it: {error}.", advice=advice, file=file.path)
