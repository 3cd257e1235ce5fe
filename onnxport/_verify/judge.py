"""Deciding whether one run's outputs are right. Every command calls it through `Comparison`.

Integers are exact, and floats are judged part by part. What fails that is examined further, because a right model
can fail it too: detections come in any order, ties break either way, and float32 has noise of its own.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from onnxport._base.problems import Problem
from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, graphs, input_specs, output_specs
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.floats import NOISE_MARGIN, Standard, fault_in
from onnxport._verify.logits import log_probabilities, logit_tensors, only_saturation
from onnxport._verify.measure import (
    TOLERANCE,
    Difference,
    default_tolerance,
    describe,
    flattened,
    only_rounding,
    profile,
    relative_error,
)
from onnxport._verify.perturbation import JITTER, PRODUCTS, Decision, jittered_results, nudged_feed, with_nudged_weights
from onnxport._verify.precision import unrounded
from onnxport._verify.sets import reordered

Rerun = Callable[[Arrays], Arrays | None]
"""Gives the reference's results on another feed, or None if it fails there."""
_APPROXIMATED = ("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "LSTM", "GRU", "RNN", "Elu", "Selu", "Celu")
_APPROXIMATION = 2.4e-7
_NOTES = {
    "saturated_output": "the sigmoid {!r} is so near 0 that ONNX Runtime's error of 1e-7 is a large share of it.",
    "rounded_output": "some values of {!r} lie on a rounding boundary, where the least float error changes them.",
    "tied_output": "some values of {!r} depend on a tie, which the source and ONNX Runtime break differently.",
    "noisy_output": "one rounding step in the inputs or weights changes {!r} about as much as the two models differ.",
}


@dataclass
class Verdict:
    error: float = 0.0
    """The largest error as a share of the reference's largest value, whether or not it was accepted."""
    failure: Difference | None = None
    compared: set[str] = field(default_factory=set)
    """The outputs of which some finite values took part."""
    undecided: list[Difference] = field(default_factory=list)
    """Outputs that differ, but that ties or rounding change so widely on this input that it proves nothing."""
    notes: list[Problem] = field(default_factory=list)
    """Why errors above the tolerance were accepted."""


@dataclass
class _Run:
    feed: Arrays
    got: Arrays
    want: Arrays
    verdict: Verdict
    noise: list[tuple[Arrays, Arrays]] = field(default_factory=list)


class Judge:
    """`tolerance` is the user's, if any. `images` names the inputs whose whole numbers are pixels and not indices."""

    def __init__(
        self, file: OnnxFile, tolerance: float | None, *, images: Collection[str] = (), rounded: Collection[str] = ()
    ) -> None:
        graph = file.model.graph
        operators = {node.op_type for part in graphs(graph) for node in part.node}
        self._file, self._chosen, self._images, self._rounded = file, tolerance, images, rounded
        self._detects = "NonMaxSuppression" in operators
        self._is_random = any(_draws(node) for part in graphs(graph) for node in part.node)
        self._floor = 0.0 if operators.isdisjoint(_APPROXIMATED) else _APPROXIMATION
        self._softmaxes = logit_tensors(graph)
        self._usual_scales: dict[str, float] = {}
        self._base = _model_tolerance(file)
        outputs = default_tolerance(*(spec.dtype for spec in output_specs(file.model)))
        self.tolerance = max(self._base, outputs) if tolerance is None else tolerance
        """That of the least precise output."""

    def __call__(
        self,
        feed: Arrays,
        got: Arrays,
        want: Arrays,
        *,
        recorded: bool = False,
        rerun: Rerun | None = None,
        is_made_up: bool = False,
    ) -> Verdict:
        """On an input that `is_made_up`, an output that is unstable in the reference itself is left uncompared."""
        run = _Run(feed, dict(got), {name: np.asarray(array) for name, array in want.items()}, Verdict())
        run.verdict.compared = {name for name, array in run.want.items() if _has_values(array)}
        faults = self._faults(run, list(want))
        if faults and self._detects:
            faults = self._as_sets(run, faults)
        if faults and recorded:
            faults = self._at_recorded_precision(run, faults)
        errors = {fault.name: fault.error for fault in faults}
        faults = [fault for fault in faults if not self._is_known_effect(run, fault.name)]
        for kind in ("rank", "threshold"):
            faults = self._beyond_decisions(run, faults, kind) if faults else []
        if faults:
            faults = self._beyond_noise(run, faults, rerun, is_made_up)
        run.verdict.error = max([run.verdict.error, *(errors[name] for name in errors if name in run.verdict.compared)])
        if not is_made_up and not rerun:  # there is no other input to try
            faults += run.verdict.undecided
        if faults:
            run.verdict.failure = max(faults, key=lambda fault: fault.error)
            run.verdict.error = max(run.verdict.error, run.verdict.failure.error)
        return run.verdict

    def _faults(self, run: _Run, names: Sequence[str]) -> list[Difference]:
        found = [self._examine(run, name) for name in names]
        run.verdict.error = max([run.verdict.error, *(error for error in found if isinstance(error, float))])
        return [fault for fault in found if isinstance(fault, Difference)]

    def _examine(self, run: _Run, name: str) -> Difference | float:
        """The fault of one output, or its error if it is right."""
        got, want = np.asarray(run.got[name]), run.want[name]
        is_exact = got.dtype.kind in "iub"
        whole = profile(got, want, parts=not is_exact and name not in self._softmaxes)
        if math.isinf(whole.error):
            return describe(name, got, want, math.inf)
        if is_exact:
            wrong = np.count_nonzero(got != want)
            if not wrong or (self._chosen and self._chosen > TOLERANCE and whole.share <= self._chosen):
                return whole.share
            count = f"differs in {wrong:,} of {want.size:,} places by up to {whole.error:g}, and integers must be exact"
            return Difference(name, whole.share, f"{name!r} {count}")
        tolerance = max(self._base, default_tolerance(got.dtype)) if self._chosen is None else self._chosen
        least = min(self._usual_scales.setdefault(name, whole.scale), 100) / 100
        standard = Standard(tolerance, self._chosen is not None, least, self._floor)
        noise = [(np.asarray(one[name]), np.asarray(other[name])) for one, other in run.noise if name in one]
        error = whole.error / max(whole.scale, least) if least else whole.share
        if how := fault_in(got, want, whole, standard, noise, None):
            return Difference(name, error, f"{name!r} {how}")
        if name in self._softmaxes:
            logits = profile(got, want, log_probabilities, parts=False)
            error = max(error, logits.share)
            if how := fault_in(got, want, logits, standard, noise, log_probabilities):
                return Difference(name, error, f"the logits under {name!r} {how.replace('is', 'are', 1)}")
        return error

    def _as_sets(self, run: _Run, faults: list[Difference]) -> list[Difference]:
        for got in reordered(run.got, run.want):
            if _distance(got, run.want) < _distance(run.got, run.want):
                run.got = got
        return self._faults(run, list(run.want))

    def _at_recorded_precision(self, run: _Run, faults: list[Difference]) -> list[Difference]:
        for fault in faults:
            if found := unrounded(np.asarray(run.got[fault.name]), run.want[fault.name]):
                run.want[fault.name], precision = found
                message = f"{fault.name!r} was recorded to {precision}, so it was judged at that precision."
                run.verdict.notes.append(Problem("recording_rounded", message, where=fault.name))
        return self._faults(run, [fault.name for fault in faults])

    def _is_known_effect(self, run: _Run, name: str) -> bool:
        if name in self._rounded and only_rounding(run.got[name], run.want[name]):
            return _note(run, "rounded_output", name)
        if only_saturation(self._file.model.graph, name, run.got[name], run.want[name]):
            return _note(run, "saturated_output", name)
        return False

    def _beyond_decisions(self, run: _Run, faults: list[Difference], kind: Decision) -> list[Difference]:
        """Accept differences in the places that change when ties or thresholds are decided the other way."""
        variants = list(map(flattened, jittered_results(self._file, run.feed, kind)))
        if self._detects:
            variants = [min([v, *reordered(v, run.got)], key=lambda x: _distance(x, run.got)) for v in variants]
        left = []
        for fault in faults:
            name, want = fault.name, run.want[fault.name]
            others = [np.asarray(variant[name]) for variant in variants]
            if others and np.shape(run.got[name]) != want.shape and any(o.shape == want.shape for o in others):
                _leave_undecided(run, fault)  # a borderline value decides how many rows there are
                continue
            settled = _settled(np.asarray(run.got[name]), want, others, kind)
            trial = _Run(run.feed, {name: settled}, run.want, Verdict())
            if settled is run.got[name] or self._faults(trial, [name]):
                left.append(fault)
            elif want.dtype.kind == "f" and _mostly_differs(np.asarray(run.got[name]), want):
                _leave_undecided(run, fault)
            else:
                _note(run, "tied_output" if kind == "rank" else "rounded_output", name)
        return left

    def _noise(
        self, run: _Run, feeds: Sequence[Arrays], rerun: Rerun | None
    ) -> Iterator[tuple[tuple[Arrays, Arrays], bool]]:
        """Pairs of results that differ by rounding alone, cheapest first, and whether each is the reference's."""
        if not self._is_random:
            with contextlib.suppress(OrtError):
                first = flattened(Session(self._file.path, optimise=False).run(run.feed))
                session = with_nudged_weights(self._file)
                yield from (((flattened(session.run(feed)), first), False) for feed in feeds)
        has_moved = any(new is not run.feed[n] and not np.array_equal(new, run.feed[n]) for n, new in feeds[0].items())
        if rerun and has_moved and _distance(flattened(rerun(run.feed) or {}), run.want) == 0:
            yield from (((flattened(again), run.want), True) for feed in feeds if (again := rerun(feed)))

    def _beyond_noise(
        self, run: _Run, faults: list[Difference], rerun: Rerun | None, is_made_up: bool
    ) -> list[Difference]:
        """Measure what one rounding step changes. Where it changes the reference entirely, the run proves nothing."""
        feeds = [nudged_feed(run.feed, seed, self._images) for seed in (1, 2)]
        names = [fault.name for fault in faults]
        of_reference: list[tuple[Arrays, Arrays]] = []
        for pair, is_reference in self._noise(run, feeds, rerun):
            run.noise.append(pair)
            of_reference += [pair] if is_reference else []
            if not self._faults(run, names):
                break
        left = []
        for fault in faults:
            name = fault.name
            if not (still := self._faults(run, [name])):
                if fault.error > self.tolerance:
                    _note(run, "noisy_output", name)
            elif is_made_up and self._chosen is None and _is_unstable(run, fault, of_reference):
                _leave_undecided(run, fault)
            else:
                left += still
        return left


def _leave_undecided(run: _Run, fault: Difference) -> None:
    run.verdict.compared.discard(fault.name)
    run.verdict.undecided.append(fault)


def _mostly_differs(got: Array, want: Array) -> bool:
    """Each value is taken at its own scale here, so that a large sample does not hide the others."""
    apart = ~np.isclose(got, want, rtol=10 * TOLERANCE, atol=0, equal_nan=True)
    return bool(np.count_nonzero(apart) > np.count_nonzero((got != 0) | (want != 0)) / 2)


def _places_apart(got: Array, want: Array) -> int:
    with np.errstate(invalid="ignore"):
        return int(np.count_nonzero(np.abs(got - want) > TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0)))


def _is_unstable(run: _Run, fault: Difference, noise: Sequence[tuple[Arrays, Arrays]]) -> bool:
    """Whether a nudge moves the reference's floats about as far as the fault does, and in about as many places."""
    got, want = np.asarray(run.got[fault.name]), run.want[fault.name]
    if want.dtype.kind != "f" or got.shape != want.shape:
        return any(np.shape(nudged[fault.name]) != want.shape for nudged, _ in noise)

    moved = [nudged[fault.name] for nudged, _ in noise if np.shape(nudged[fault.name]) == want.shape]
    return any(
        fault.error <= NOISE_MARGIN * relative_error(array, want)
        and 0 < _places_apart(got, want) <= NOISE_MARGIN * _places_apart(array, want)
        for array in moved
    )


def _settled(got: Array, want: Array, variants: Sequence[Array], kind: Decision) -> Array:
    """`got` with the reference's values wherever the variants show that either value is right."""
    variants = [variant for variant in variants if variant.shape == got.shape]
    if not variants or got.shape != want.shape:
        return got
    with np.errstate(invalid="ignore"):
        swing = np.max([np.abs(variant.astype(np.float64) - got) for variant in variants], axis=0)
        gap = np.abs(want.astype(np.float64) - got)
    if got.dtype.kind == "f":  # the jitter itself must not count as a change
        swing = np.where(swing > 10 * JITTER * np.abs(got[np.isfinite(got)]).max(initial=0), swing, 0)
    open_places = (gap > 0) & (swing > 0) & (True if kind == "rank" else gap <= 1.01 * swing)
    if kind == "threshold" and np.count_nonzero(open_places) > math.ceil(got.size / 100):
        return got
    return np.where(open_places, want.astype(got.dtype), got) if open_places.any() else got


def _note(run: _Run, code: str, name: str) -> bool:
    run.verdict.notes.append(Problem(code, _NOTES[code].format(name), where=name))
    return True


def _distance(got: Arrays, want: Arrays) -> float:
    """The number of places that differ, weighted by how much, for choosing among orders of rows."""
    total = 0.0
    for name, expected in want.items():
        if name not in got or np.shape(got[name]) != np.shape(expected):
            total += 1e30
        elif np.size(expected):
            a, b = (np.nan_to_num(np.asarray(array, np.float64), posinf=0, neginf=0) for array in (got[name], expected))
            total += float(np.abs(a - b).sum() / (np.abs(b).max() or 1))
    return total


def _draws(node: onnx.NodeProto) -> bool:
    """A Dropout with a third input may be in training mode."""
    is_live_dropout = node.op_type == "Dropout" and len(node.input) > 2
    return is_live_dropout or node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def _has_values(array: Array) -> bool:
    return bool(array.size) and bool(np.isfinite(array.flat[0]) or np.isfinite(array).any())


def _model_tolerance(file: OnnxFile) -> float:
    """A model is held to half precision only if all its float inputs are half, or most of its products."""
    graph = file.model.graph
    multiplied = {name for node in graph.node if node.op_type in PRODUCTS for name in node.input}
    sizes: dict[str, int] = {}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in multiplied):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name
        sizes[dtype] = sizes.get(dtype, 0) + math.prod(tensor.dims)
    fed = [default_tolerance(spec.dtype) for spec in input_specs(file.model) if "float" in str(spec.dtype)]
    return max(default_tolerance(max(sizes, key=sizes.__getitem__, default="")), min(fed, default=TOLERANCE))
