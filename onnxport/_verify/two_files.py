"""Comparing two ONNX files with each other."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import TensorProto

from onnxport._base.limits import out_of_time
from onnxport._base.problems import InvalidError, MismatchError, Problem, UsageError, listing, reporting
from onnxport._base.specs import Arrays, TensorSpec, show_shape
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, declare_shape, graphs, input_specs, output_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.data import read_samples
from onnxport._inputs.feeding import InputOptions, check_input_options
from onnxport._inputs.samples import Samples, made_up_samples, photo_files, real_samples
from onnxport._process.apart import call_apart
from onnxport._process.workers import WorkerError
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session
from onnxport._runtime.timing import latencies
from onnxport._verify.comparison import Comparison, Run
from onnxport._verify.measure import TOLERANCE
from onnxport._verify.parting import first_parting, show_parting
from onnxport._verify.results import CompareReport
from onnxport._verify.similarity import MIN_SIMILARITY, similarity_of

_LOW_PRECISIONS = {
    "int8": (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4),
    "fp16": (TensorProto.FLOAT16, TensorProto.BFLOAT16),
}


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

    def compare(self, options: InputOptions, tolerance: float | None, min_similarity: float | None) -> None:
        """Files of one precision must agree within the tolerance. Otherwise they need only be similar."""
        report, files = self.report, (self.first, self.second)
        check_input_options(options)
        self._outputs = self._paired_outputs()
        sessions = [_load(file) for file in files]
        samples, others = self._samples(options, sessions[0])
        report.input, report.reference, report.samples = samples.origin, "model", sum(samples.rows)
        report.warnings += samples.warnings
        precisions = _precisions(self.first) ^ _precisions(self.second)
        if tolerance is None and min_similarity is None and precisions:
            min_similarity = min(MIN_SIMILARITY[precision] for precision in precisions)
        if min_similarity is not None:
            samples.require_known_preparation("the similarity")
        want = [{name: found[name] for name in self._outputs} for found in _run(sessions[0], samples.feeds, self.first)]
        got = [{a: found[b] for a, b in self._outputs.items()} for found in _run(sessions[1], others, self.second)]
        found = similarity_of(got, want, samples.rows, read_metadata(self.first.model).labels)
        report.similarity, report.max_error = found.similarity, found.max_error
        report.top_class_agreement = found.top_class_agreement

        report.before, report.after = map(figures_of, files)
        calls = [functools.partial(s.run, f[0]) for s, f in zip(sessions, (samples.feeds, others), strict=True)]
        report.before.latency_ms, report.after.latency_ms = latencies(calls)
        del calls, sessions

        report.min_similarity, fault = min_similarity, None
        if min_similarity is not None and not found.meets(min_similarity):
            fault = found.shortfall(min_similarity)
        elif min_similarity is None or tolerance is not None:
            comparison = Comparison([self.first], tolerance, report.warnings)
            report.tolerance, min_similarity = comparison.tolerance, None
            failed = comparison.first_failure(map(Run, samples.feeds, got, want))
            fault = comparison.cause(failed.failure) if failed else None
        if fault or found.max_error > (report.tolerance or TOLERANCE):
            worst = max(range(len(got)), key=lambda index: _error(got[index], want[index]))
            feeds = (samples.feeds[worst], others[worst])
            report.parting = first_parting(
                files, feeds, report.tolerance or TOLERANCE, min_similarity if fault else None
            )
        if fault:
            place = f" They part at {show_parting(report.parting)}." if report.parting else ""
            limit = "lower --min-similarity" if min_similarity else "pass --tolerance or --min-similarity"
            message, advice = f"it differs from {report.model}: {fault}.{place}", f"If that is acceptable, {limit}."
            where = report.parting.tensor if report.parting else None
            raise MismatchError("mismatch", message, advice=advice, file=self.second.path, where=where)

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
        return pairs

    def _samples(self, options: InputOptions, session: Session) -> tuple[Samples, list[Arrays]]:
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
        partners = {names[str(spec.name)]: spec for spec in theirs}
        specs = [_common(spec, partners.get(str(spec.name), spec)) for spec in ours]
        if data:
            samples = real_samples(specs, metadata, data, (), {})
        else:
            samples = self._made_up(specs, options.get("dims") or {}, session)
        types = {str(spec.name): spec.dtype for spec in theirs}
        return samples, [{b: _cast(feed[a], types[b]) for b, a in names.items()} for feed in samples.feeds]

    def _made_up(self, specs: Sequence[TensorSpec], dims: Mapping[str, int], session: Session) -> Samples:
        model = copy.deepcopy(self.first.model)
        shapes = {spec.name: spec.shape for spec in specs}
        for info in model.graph.input:
            if (shape := shapes.get(info.name)) is not None:
                declare_shape(info, shape)
        try:
            return made_up_samples(model, dims, session.run)
        except OrtError as error:
            raise _fails(self.first, error) from None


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


def _precisions(file: OnnxFile) -> set[str]:
    """The low precisions in which it stores weights."""
    tensors = [tensor for graph in graphs(file.model.graph) for tensor in graph.initializer]
    stored = {tensor.data_type for tensor in tensors if tensor.dims}
    return {precision for precision, types in _LOW_PRECISIONS.items() if stored.intersection(types)}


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
