"""How well two language models predict the tokens of the samples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array
from onnxport._verify.answers import Agreement

_CONFIDENT = 2 / 3
_LEARNT = 4
"""A model has learnt to predict a text if its perplexity is this many times below that of guessing."""


@dataclass(frozen=True)
class Perplexity:
    original: float
    result: float
    ratio: float
    tokens: int
    """How many tokens were predicted."""


class Predictions:
    def __init__(self, output: str) -> None:
        self._output, self._losses = output, np.zeros(2)
        self._tokens = self._vocabulary = self._confident = self._kept = 0

    def add(self, got: Array, want: Array, following: Array) -> None:
        """Each row has the logits at one place of a text. `following` has the next token there, or -1 at the end."""
        rows, self._vocabulary = np.flatnonzero(following >= 0), want.shape[1]
        totals = [_log_sum_exp(logits) for logits in (want, got)]
        for side, (logits, total) in enumerate(zip((want, got), totals, strict=True)):
            self._losses[side] += (total[rows] - logits[rows, following[rows]]).sum(dtype=np.float64)
        is_confident = want.max(1) - totals[0] > math.log(_CONFIDENT)
        self._tokens += len(rows)
        self._confident += int(is_confident.sum())
        self._kept += int((is_confident & (got.argmax(1) == want.argmax(1))).sum())

    @property
    def has_learnt(self) -> bool:
        return bool(self._tokens and self._losses[0] / self._tokens < math.log(self._vocabulary / _LEARNT))

    def result(self, *, has_cache: bool) -> Perplexity | None:
        """None unless the model predicts next tokens. One that fills gaps has logits of the same shape."""
        with np.errstate(over="ignore"):
            original, result = np.exp(self._losses / max(1, self._tokens)).tolist()
        if not (self._tokens and math.isfinite(original) and (has_cache or self.has_learnt)):
            return None
        result = math.inf if math.isnan(result) else result
        return Perplexity(original, result, result / original, self._tokens)

    def confident(self) -> Agreement:
        """Of the tokens that the reference finds twice as likely as all others together."""
        return Agreement("next tokens", self._output, self._kept, self._confident)


def _log_sum_exp(logits: Array) -> Array:
    top = logits.max(1)
    with np.errstate(invalid="ignore"):
        shifted = logits - top[:, None]
    return np.asarray(top + np.log(np.exp(shifted, out=shifted).sum(1)))
