"""Getting inputs that the source framework accepts, each with its answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.problems import lacks_memory
from onnxport._base.specs import BATCH, Array, Arrays
from onnxport._inputs.trials import Plan, Trial
from onnxport._inputs.values import KINDS
from onnxport._verify.logits import logit_tensors
from onnxport._verify.reference import Reference, ReferenceFailed

Start = Callable[[Arrays], Future[Arrays] | None]


@dataclass
class Case:
    """One input with the reference's answer."""

    feed: Arrays
    want: Arrays
    labels: Sequence[str]
    """What the input is, for the report."""
    trial: Trial | None = None
    """None for the user's own input."""
    running: Future[Arrays] | None = None
    """The written model's own run, if that has been started."""


class Source:
    """The source framework. Other inputs are derived from the `valid` ones, and `start` runs the model meanwhile."""

    def __init__(
        self, reference: Reference, graph: onnx.GraphProto, plan: Plan, valid: Sequence[Arrays], start: Start
    ) -> None:
        self.reference, self._plan, self._valid, self._start = reference, plan, valid, start
        self._outputs = [output.name for output in graph.output]
        chains = (logit_tensors(graph) | logit_tensors(graph, "Sigmoid")).values()
        nearest = dict.fromkeys(next((name for name in chain if name in reference.layers), None) for chain in chains)
        self.logits = [name for name in nearest if name and name not in self._outputs]
        """The inner tensors under a final softmax or sigmoid that the framework can give too."""
        self._is_never_finite = False

    def ask(self, feed: Arrays) -> Arrays:
        try:
            return self.reference.run([feed], self._outputs + self.logits)[0]
        except ReferenceFailed as error:
            if lacks_memory(str(error)):
                raise MemoryError from error
            raise

    def answer(self, feed: Arrays) -> Arrays | None:
        """Like `ask`, but None if the source refuses the input."""
        try:
            return self.ask(feed)
        except ReferenceFailed:
            return None

    def case(self, trial: Trial) -> Case:
        """An input on which the source fails or gives NaN proves nothing either way, so a milder one replaces it."""
        failures: list[ReferenceFailed] = []
        last: Case | None = None
        for attempt, feed in enumerate(self._plan.feeds(trial, self._valid)):
            labels = ["milder values"] if attempt else [KINDS[kind] for kind in trial.kinds]
            running = self._start(feed)
            try:
                last = Case(feed, self.ask(feed), labels, trial, running)
            except ReferenceFailed as error:
                if trial.axis not in (None, BATCH) and str(error) in map(str, failures) and not self._valid:
                    break  # the size is at fault, and not the values
                failures.append(error)
                continue
            usable = (lambda array: not has_nan(array)) if self._is_never_finite else _is_finite
            if all(map(usable, last.want.values())):
                return last
        if last is None:
            raise failures[0]
        self._is_never_finite |= trial.axis is None
        return last


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or not array.size or bool(np.isfinite([array.min(), array.max()]).all())


def has_nan(array: Array) -> bool:
    array = np.asarray(array)
    return array.dtype.kind == "f" and bool(array.size) and bool(np.isnan(array.max()))
