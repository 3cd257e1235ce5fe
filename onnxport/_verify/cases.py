"""Getting inputs that the reference accepts, each with its answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from onnxport._base.problems import lacks_memory
from onnxport._base.specs import BATCH, Array, Arrays
from onnxport._inputs.trials import Plan, Trial
from onnxport._verify.measure import flattened
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport._verify.runs import Origin

Start = Callable[[Arrays], Future[Arrays] | None]
_MOST_FREED = 8


@dataclass
class Case:
    """One input with the reference's answer."""

    feed: Arrays
    want: Arrays
    labels: Sequence[str]
    """What the input is, for the report."""
    origin: Origin = "own"
    running: Future[Arrays] | None = None
    """The written model's own run, if that has been started."""
    jumps: Mapping[str, float] = field(default_factory=dict)
    """Those that a recorded run has: see `RecordedRun`."""


class Source:
    """Asks the reference for these `names`. Other inputs are derived from the `valid` ones.

    `start` runs the candidate meanwhile.
    """

    def __init__(
        self,
        reference: Reference,
        names: Sequence[str],
        plan: Plan,
        valid: Sequence[Arrays],
        start: Start = lambda _: None,
    ) -> None:
        self.reference, self.plan, self._names, self._valid, self._start = reference, plan, names, valid, start
        self._is_never_finite = False

    def ask(self, feed: Arrays) -> Arrays:
        try:
            return self.reference.run([feed], self._names)[0]
        except ReferenceFailed as error:
            if lacks_memory(str(error)):
                raise MemoryError from error
            raise

    def answer(self, feed: Arrays) -> Arrays | None:
        """Like `ask`, but None if the reference refuses the input."""
        try:
            return self.ask(feed)
        except ReferenceFailed:
            return None

    def takes(self, trial: Trial) -> bool:
        """Whether the reference runs at the trial's sizes, on the input that it is likeliest to accept."""
        feeds = (feed for _, feed in self.plan.cut_from(self._valid, trial))
        feed = next(feeds, None) or self.plan.feed(trial, small_integers=True, positive_floats=True)
        return self.answer(feed) is not None

    def case(self, trial: Trial) -> Case:
        """An input on which the reference fails or gives NaN proves nothing either way, so a milder one replaces it."""
        failures: list[ReferenceFailed] = []
        first: Arrays = {}
        last: Case | None = None
        origin: Origin = "extreme" if trial.variation and trial.variation.is_extreme else "made up"
        for label, feed in self.plan.feeds(trial, self._valid):
            first = first or feed
            try:
                last = self._case(feed, [label] if label and not trial.variation else trial.labels, origin)
            except ReferenceFailed as error:
                if trial.axis not in (None, BATCH) and str(error) in map(str, failures) and not self._valid:
                    break  # the size is at fault, and not the values
                failures.append(error)
                continue
            if self._is_usable(last):
                return last if feed is first else self._freed(last, first)
        if last is None:
            raise failures[0]
        if trial.variation:
            raise ReferenceFailed("its results are not finite")
        self._is_never_finite |= trial.axis is None
        return last

    def _case(self, feed: Arrays, labels: Sequence[str], origin: Origin) -> Case:
        running = self._start(feed)
        return Case(feed, self.ask(feed), labels, origin, running)

    def _is_usable(self, case: Case) -> bool:
        arrays = flattened(case.want).values()
        return not any(map(has_nan, arrays)) if self._is_never_finite else all(map(_is_finite, arrays))

    def _freed(self, case: Case, hard: Arrays) -> Case:
        """Each input gets its hard values back if it can, so that one that must be positive leaves the others free."""
        roles = self.plan.roles
        names = [name for name in hard if name not in roles or roles[name].kind == "image"]
        for name in names[:_MOST_FREED] if len(names) > 1 else ():
            with suppress(ReferenceFailed):
                if self._is_usable(freer := self._case(case.feed | {name: hard[name]}, case.labels, case.origin)):
                    case = freer
        return case


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or not array.size or bool(np.isfinite([array.min(), array.max()]).all())


def has_nan(array: Array) -> bool:
    array = np.asarray(array)
    return array.dtype.kind == "f" and bool(array.size) and bool(np.isnan(array.max()))
