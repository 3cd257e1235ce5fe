"""Going through a plan's made-up inputs, and finding better ones where those prove nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from onnxport._base.problems import Problem
from onnxport._base.specs import Arrays, divisor_of
from onnxport._inputs.sizes import least_step
from onnxport._inputs.trials import FreeAxes, Trial
from onnxport._runtime.ort import OrtError
from onnxport._verify.cases import Case, Source, has_nan
from onnxport._verify.comparison import Comparison
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport._verify.runs import Run

_MOST_REPLACED = 3
"""A reference that is unstable on more inputs than this is unlikely to settle on the next."""


def run_of(case: Case, candidate: Callable[[Case], Arrays], reference: Reference | None) -> Run:
    """Add the candidate's side to a case. `candidate` raises `OrtError` if it fails."""
    run = Run(case.feed, {}, {}, case.labels, reference=reference, origin=case.origin, jumps=case.jumps)
    try:
        run.got = got = candidate(case)
    except OrtError as error:
        return replace(run, error=f"ONNX Runtime fails ({error})")
    run.want = {name: array for name, array in case.want.items() if name in got}
    for name, array in run.want.items() if case.origin != "own" else ():  # for the reference's NaN, any result will do
        if isinstance(array, np.ndarray) and has_nan(array) and np.shape(got[name]) == array.shape:
            got[name] = np.where(np.isnan(array), array, got[name])
    return run


class Exploration:
    """Its generators yield runs to `comparison`, and look at each verdict before they go on."""

    def __init__(
        self, source: Source, candidate: Callable[[Case], Arrays], comparison: Comparison, warnings: list[Problem]
    ) -> None:
        self._source, self._candidate, self._comparison, self._warnings = source, candidate, comparison, warnings
        self._replaced = 0
        self._steps: dict[str, int] = {}
        """For each axis on which the reference has refused a size, the least step that it allows."""
        self._refusals: dict[str, str] = {}
        self._tried: set[tuple[str, int]] = set()
        self.axes = FreeAxes()

    def runs(self, trials: Iterator[Trial]) -> Iterator[Run]:
        """The reference may refuse any of these."""
        for trial in filter(self.axes.needs, trials):
            try:
                yield from self._at_an_accepted_size(trial)
            except ReferenceFailed as error:
                self.axes.note(trial, str(error))
                continue
            except MemoryError:
                if trial.axis is None:
                    raise
                message = f"{trial.axis} {trial.sizes[trial.axis]} was not verified, because it ran out of memory."
                self._warnings.append(Problem("size_not_tried", message, where=trial.axis))
            self.axes.note(trial)

    def _at_an_accepted_size(self, trial: Trial) -> Iterator[Run]:
        """Many networks take only multiples of their stride. A refused size is replaced by the next such one."""
        plan, axis = self._source.plan, trial.axis
        if axis is None or trial.variation:
            yield from self.of(trial)
            return
        size = plan.nearest(axis, trial.sizes[axis], self._steps.get(axis, 1))
        if size != trial.sizes[axis]:
            trial = replace(trial, sizes={**trial.sizes, axis: size})
            if size == plan.sizes[axis] or not plan.allows(trial.sizes):
                raise ReferenceFailed(self._refusals[axis])
            if (axis, size) in self._tried:
                return
        try:
            yield from self.of(trial)
            self._tried.add((axis, size))
        except ReferenceFailed as error:
            if axis in self._steps:
                raise
            self._steps[axis], self._refusals[axis] = self._least_step(axis), str(error)
            if plan.nearest(axis, size, self._steps[axis]) == size:
                raise
            yield from self._at_an_accepted_size(trial)

    def _least_step(self, axis: str) -> int:
        """It is 1 if none is found. A size such as 8n+1 is no multiple of its step, so 64 is tried too."""
        plan = self._source.plan
        usual, least = plan.sizes[axis], divisor_of(axis, plan.specs)

        @cache
        def takes(step: int) -> bool:
            return self._source.takes(Trial(plan.sizes | {axis: usual + step}, ["normal", "unit"], axis))

        known = next((step for step in (least, usual, 64 * least) if takes(step)), least)
        return least_step(known, takes, least)

    def of(self, trial: Trial) -> Iterator[Run]:
        """The trial, and another in its place if the reference is unstable on it. Raises `ReferenceFailed`."""
        yield (run := self._run(trial))
        if run.verdict.unstable and run.origin != "extreme" and self._replaced < _MOST_REPLACED:
            self._replaced += 1
            with suppress(ReferenceFailed):
                yield self._run(Trial(trial.sizes, ["unit"] if "normal" in trial.kinds else ["normal"], trial.axis))

    def until_proven(self) -> Iterator[Run]:
        for trial in self._source.plan.further_trials():
            if not self._comparison.unproven or self._comparison.result.set_aside > 4 * _MOST_REPLACED:
                return
            with suppress(ReferenceFailed):
                yield self._run(trial)

    def _run(self, trial: Trial) -> Run:
        return run_of(self._source.case(trial), self._candidate, self._source.reference)
