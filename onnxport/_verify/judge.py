"""Deciding whether one run's outputs agree. docs/verification.md states the rules, and `Comparison` calls this."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._inputs.roles import Role, guess_roles
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify import excuses
from onnxport._verify.closeness import History, Standard, count_apart, places_apart, with_logits
from onnxport._verify.file_reference import FileReference
from onnxport._verify.measure import (
    TOLERANCE,
    Difference,
    as_floats,
    describe,
    flattened,
    gaps,
    largest,
    relative_error,
    share,
)
from onnxport._verify.nudging import Nudge
from onnxport._verify.outputs import Outputs
from onnxport._verify.printed import printing_of
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport._verify.restart import Stretches
from onnxport._verify.rows import in_order_of, tied_places, tied_share
from onnxport._verify.runs import LeftOut, Reason, Run, Verdict

_SATURATED, _OVERFLOWING = 3e-7, 1e4
_GROSS = 30
"""In tolerances. At extreme values ONNX Runtime's own kernels lose digits, such as the running sum in its LRN."""


class Judge:
    """For one candidate file. `tolerance` is the user's, if any."""

    def __init__(self, file: OnnxFile, tolerance: float | None, roles: Mapping[str, Role] | None = None) -> None:
        self.file, self.chosen, self.outputs = file, tolerance, Outputs(file.model)
        self.roles = guess_roles(file.model.graph, input_specs(file.model)) if roles is None else roles
        self._histories: dict[str, History] = {}

    @cached_property
    def tolerance(self) -> float:
        """That of the least precise output."""
        return max((out.tolerance for out in self.outputs), default=TOLERANCE) if self.chosen is None else self.chosen

    def standard(self, name: str, want: Array) -> Standard:
        output, chosen = self.outputs[name], self.chosen
        history = self._histories[name] = self._histories.get(name) or History(want)
        return Standard(
            tolerance=output.tolerance if chosen is None else chosen,
            arithmetic=max(output.arithmetic, chosen or 0),
            exact_integers=(chosen or 0) <= TOLERANCE,
            maker=output.maker,
            least_scale=history.least_scale,
            spread=history.spread_with(want),
        )

    def __call__(self, run: Run) -> Verdict:
        if run.error:
            return Verdict(failure=Difference("", math.inf, run.error))
        got, want = flattened({name: run.got[name] for name in run.want}), flattened(run.want)
        if missing := sorted(got.keys() ^ want.keys()):
            return Verdict(math.inf, Difference(missing[0], math.inf, f"only one side gives {missing[0]!r}"))
        with np.errstate(all="ignore"):
            return _Examination(self, run, got, want).verdict()


class _Examination:
    """The work on one run. The reference runs again only after a difference, and each nudge runs once."""

    def __init__(self, judge: Judge, run: Run, got: Arrays, want: Arrays) -> None:
        self._judge, self._run, self._want, self._verdict = judge, run, want, Verdict()
        self._is_made_up = run.origin != "own"
        self._batch = next((len(array) for array in run.feed.values() if getattr(array, "ndim", 0)), 1)
        self._got = self._in_order(got)
        self._standards = {name: judge.standard(name, array) for name, array in want.items()}
        self._nudged: dict[Nudge, Arrays] = {}

    def _in_order(self, results: Arrays) -> Arrays:
        return in_order_of(self._want, results, self._judge.outputs, self._batch)

    def verdict(self) -> Verdict:
        verdict = self._verdict
        for name in self._want:
            if failure := self._failure_of(name):
                verdict.error, verdict.failure = max(verdict.error, failure.error), failure
                verdict.layer, verdict.layers = self._stretches.layer, self._stretches.errors
                break
        return verdict

    def _failure_of(self, name: str) -> Difference | None:
        got, want, step = self._got[name], self._want[name], 0.0
        standard = self._standards[name]
        if got.shape != want.shape:
            return self._other_shape(name, standard)
        count = count_apart(got, want, standard) if self._run.reference is None else 0
        if count and (printing := printing_of(got, want)):
            error = relative_error(got, want)
            self._verdict.left_out.append(LeftOut(name, "printed", count, error, printing.description))
            want, step = printing.undone(got, want), float(np.median(printing.steps))
        # A recording that was rounded to 0 and 1 has lost its logits.
        shows_logits = standard.maker == "Softmax" and (self._run.reference or not np.isin(want, (0, 1)).all())
        for as_logits in (True, False) if shows_logits else (False,):
            if failure := self._in_values(name, want, standard, as_logits):
                return failure
            if name in self._verdict.unstable:
                return None
        self._verdict.agreed[name] = step
        return None

    def _in_values(self, name: str, want: Array, standard: Standard, as_logits: bool) -> Difference | None:
        view = with_logits if as_logits else np.atleast_1d
        standard = replace(standard, spread=None) if as_logits else standard
        got, want, verdict = view(self._got[name]), view(want), self._verdict
        apart, gap = places_apart(got, want, standard), gaps(got, want)
        scale = max(largest(want), standard.least_scale)
        error = share(float(gap.max(initial=0)), scale)
        reason: Reason | Literal["unstable"] | None = "saturated"  # nothing else stays beyond the tolerance unexcused
        if apart.any() and self._run.origin == "extreme" and not self._is_gross(got, want, standard):
            reason = "unstable"
        elif apart.any():
            reason = self._reason(name, got, want, apart, partial(self._pair, name, view), standard)
        if reason is None and self._is_made_up and not as_logits and standard.hides(got, want):
            reason = "unstable"
        if reason is None:
            return _described(name, got, want, apart, error, standard, as_logits)
        if reason == "unstable":
            verdict.unstable.append(name)
            return None
        beyond = apart if got.dtype.kind != "f" else gap > standard.tolerance * scale
        if count := int(beyond.sum()):
            verdict.left_out.append(LeftOut(name, reason, count, error))
            error = share(float(gap[~beyond].max(initial=0)), scale)
        verdict.error = max(verdict.error, error)
        return None

    def _is_gross(self, got: Array, want: Array, standard: Standard) -> bool:
        """On the largest inputs both sides may overflow inside, and a maximum hides that in only one of them."""
        apart = places_apart(got, want, standard.times(_GROSS))
        if got.dtype.kind == "f" and max(map(largest, flattened(self._run.feed).values())) > _OVERFLOWING:
            apart &= np.isfinite(got)
        return bool(apart.mean() > 0.01)

    def _reason(
        self, name: str, got: Array, want: Array, apart: Array, pair: excuses.Pair, standard: Standard
    ) -> Reason | Literal["unstable"] | None:
        """Why these places may differ, if they may."""
        output, limit = self._judge.outputs[name], excuses.most_jumps(want)
        tied = apart & tied_places(name, self._want, self._judge.outputs)
        if name in self._run.jumps and got.shape == self._want[name].shape:
            tied |= apart & (gaps(self._got[name], self._want[name]) <= self._run.jumps[name])
        if not (rest := apart & ~tied).any():
            found = excuses.Excuse()
        elif self._run.reference:
            found = excuses.by_reference(got, want, rest, pair, standard)
        else:
            found = excuses.by_candidate(want, rest, pair, standard)
        found = replace(found, jumps=found.jumps + int(tied.sum()))
        is_ranked = output.is_ranked or not {"ArgMax", "ArgMin", "Hardmax"}.isdisjoint(output.operators)
        error = relative_error(self._got[name], self._want[name])
        may_widen = self._judge.chosen is None or error <= standard.tolerance
        if not found.unexplained and found.jumps <= limit and (may_widen or not found.noise):
            return "noise" if not found.jumps else "tie" if is_ranked else "boundary"
        if found.jumps > limit and not output.is_ranked and excuses.lies_exactly_on_boundaries(got, want, rest, pair):
            return None
        if may_widen and self._stretches.explain(error, standard.tolerance):
            return "amplified"
        is_unstable = found.is_unstable or (self._run.origin == "extreme" and found.jumps > limit)
        if output.is_detection:  # a tie also decides which row is suppressed, and then only one of the two shows
            is_unstable |= bool(apart.mean() <= tied_share(self._want, self._judge.outputs))
        return "unstable" if self._is_made_up and (is_unstable or self._ranks_saturated(name)) else None

    def _ranks_saturated(self, name: str) -> bool:
        """Whether a ranking got values that a sigmoid has made equal. Each runtime saturates at its own point."""
        tensors = self._judge.outputs[name].squashed_rankings
        with suppress(OrtError):
            found = (
                Session(self._judge.file.path, optimise=False, expose=tensors).run(self._run.feed) if tensors else {}
            )
            return any((np.abs(found[x] - np.round(found[x])) < _SATURATED).sum() > 1 for x in tensors)
        return False

    def _other_shape(self, name: str, standard: Standard) -> Difference | None:
        """A value on a boundary may decide how many rows there are."""
        got, want, pair = self._got[name], self._want[name], partial(self._pair, name, np.asarray)
        outputs = self._judge.outputs
        if self._is_made_up:
            is_unstable = bool(want.size and tied_places(name, self._want, outputs).all())
            if not is_unstable and excuses.moves_as_many_rows(got, want, pair):
                is_unstable = outputs[name].is_ranked or not excuses.lies_exactly_on_boundaries(got, want, None, pair)
            if is_unstable or self._ranks_saturated(name):
                self._verdict.unstable.append(name)
                return None
        count = abs(got.size - want.size)
        if 0 < count <= want.size // 100 and excuses.gives(got if self._run.reference else want, pair, standard):
            self._verdict.left_out.append(LeftOut(name, "boundary", count, math.inf))
            self._verdict.agreed[name] = 0
            return None
        return describe(name, got, want, math.inf)

    def _pair(self, name: str, view: Callable[[Array], Array], steps: int, seed: int) -> list[Array]:
        """A side that gives other results without a nudge is random, and shows nothing."""
        again = self._results(Nudge(0)).get(name)
        first = (self._want if self._run.reference else self._got)[name]
        if again is None or not excuses.is_same(again, first, self._standards[name]):
            return []
        nudges = (Nudge(sign * steps, seed, self._movable) for sign in (1, -1))
        return [view(found[name]) for found in map(self._results, nudges) if name in found]

    @cached_property
    def _movable(self) -> Collection[str]:
        """The inputs whose whole numbers are not indices: pixels, and made-up values that have no role."""
        kinds = {name: role.kind for name, role in self._judge.roles.items()}
        other = "image" if self._is_made_up else None
        return frozenset(name for name in self._run.feed if kinds.get(name, other) == "image")

    def _results(self, nudge: Nudge) -> Arrays:
        """The reference's or, against a recording, the candidate's."""
        if nudge not in self._nudged:
            try:
                found = self._side.nudged(self._run.feed, list(self._run.want), nudge)
            except ReferenceFailed:
                found = {}
            self._nudged[nudge] = self._in_order(flattened(found))
        return self._nudged[nudge]

    @cached_property
    def _side(self) -> Reference:
        return self._run.reference or FileReference(self._judge.file.path, optimise=not self._run.is_repeat)

    @cached_property
    def _stretches(self) -> Stretches:
        return self._side.restart(self._judge.file.path, self._run.feed, self._judge.tolerance)


def _described(
    name: str, got: Array, want: Array, apart: Array, error: float, standard: Standard, as_logits: bool
) -> Difference:
    if math.isinf(error) and (got.dtype.kind == "f" or want.dtype.kind in "OUS"):
        return describe(name, got, want, error)
    subject = f"the logits under {name!r} are" if as_logits else f"{name!r} is"
    gap = np.where(apart, gaps(got, want), 0)
    place = tuple(int(index) for index in np.unravel_index(gap.argmax(), gap.shape))
    count = f"{apart.sum():,} of {apart.size:,} places"
    values = np.concatenate([as_floats(got[apart]), as_floats(want[apart])])
    if standard.exact_integers and (values == np.round(values)).all():
        how = f"off by up to {gap.max():g} in {count}, and whole numbers must be exact"
    elif error <= standard.tolerance:
        how = f"{got[place]:.7g} at {list(place)}, not {want[place]:.7g}, which is much for that row or column"
    else:
        how = f"off by {error:.1e} of the largest value"
    return Difference(name, error, f"{subject} {how}")
