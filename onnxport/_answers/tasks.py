"""What can be asked of a model, and what a task folder answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from onnxport._base.problems import Problem, UsageError, add_new, unused_option
from onnxport._base.specs import Array, Arrays, show_shape

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
_LEAST_BOX_SCORE = 0.3
_VALUES_SHOWN = 8
_EMBEDDINGS = ("sentence_embedding", "text_embeds", "image_embeds", "embedding", "pooler_output", "last_hidden_state")


@dataclass(frozen=True, kw_only=True)
class Question:
    texts: Sequence[str] = ()
    image: Image | None = None
    audio: Callable[[int], Array] | None = None
    """Gives the sound as one channel at the sampling rate that is asked for."""
    top: int = 5
    min_score: float | None = None
    max_tokens: int | None = None
    chat_template: bool = True
    draws: bool = False
    """Whether the answer is wanted as a picture too."""
    trust_remote_code: bool = False
    warnings: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.top < 1:
            raise UsageError("bad_option", f"--top takes a positive number of classes, not {self.top}.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise UsageError("bad_option", f"--max-tokens takes a positive number, not {self.max_tokens}.")
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise UsageError("bad_option", f"--min-score takes a number like 0.5, not {self.min_score}.")

    def likely(self, found: Sequence[T], score: Callable[[T], float], *, are_boxes: bool = False) -> list[T]:
        """Those that reach `min_score`. Only boxes have one by default."""
        least = self.min_score if self.min_score is not None else _LEAST_BOX_SCORE if are_boxes else -math.inf
        kept = [item for item in found if score(item) >= least]
        if found and not kept:
            best = max(map(score, found))
            self.warn("low_scores", f"nothing reaches --min-score {least:g}. The best score is {best:.3g}.")
        return kept

    def refuse_min_score(self, reason: str) -> None:
        if self.min_score is not None:
            raise unused_option("--min-score", reason)

    def warn(self, code: str, message: str) -> None:
        """Add a note to the report, once."""
        add_new(self.warnings, [Problem(code, message)])


@dataclass(frozen=True)
class Finding:
    """A class of the whole input, of some words in it, or of a box in a photo."""

    label: str
    score: float
    text: str | None = None
    box: Sequence[float] | None = None
    """Left, top, right and bottom, in the photo's pixels."""


@dataclass(kw_only=True)
class Answer:
    """What a task makes of one input. Each task fills one of `text`, `labels`, `embedding` and `depths`."""

    task: str = ""
    text: str | None = None
    labels: list[Finding] | None = None
    embedding: list[Any] | None = None
    """Its values, as a list of numbers or of rows."""
    embedding_shape: tuple[int, ...] | None = None
    depths: tuple[float, float] | None = None
    """The least and the greatest value of a depth map."""
    regression: bool = False
    """Whether the labels' scores are the model's own numbers. Otherwise they are shares, from 0 to 1."""
    _arrays: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The graph's outputs, or the `tokens` that were generated."""
    _feed: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The graph's inputs, if one call of it gave those outputs."""
    _picture: Image | None = field(default=None, repr=False, compare=False)


def embedding_in(outputs: Arrays) -> Answer | None:
    """That of the first sample, if an output's name says that it is one."""
    for array in (outputs[name] for name in _EMBEDDINGS if name in outputs and outputs[name].size):
        values = array[0] if array.ndim > 1 else np.ravel(array)
        return Answer(embedding=values.tolist(), embedding_shape=values.shape)
    return None


def rows(found: Answer) -> list[tuple[str, ...]]:
    """The answer as the rows of a table."""
    if found.text is not None:
        return [(line.expandtabs(4),) for line in found.text.strip().splitlines() or [""]]
    if found.labels is not None:
        return [_row(finding, found.regression) for finding in found.labels] or [("Nothing was found.",)]
    if found.depths is not None:
        return [("A depth map with values from {:.4g} to {:.4g}".format(*found.depths),)]
    values = np.ravel(found.embedding or [])
    shown = ", ".join(f"{value:.6g}" for value in values[:_VALUES_SHOWN])
    rest = ", and more. --json prints them all, and --save FILE.npz saves them." * (values.size > _VALUES_SHOWN)
    return [(f"An embedding of the shape {show_shape(found.embedding_shape or ())}",), (shown + rest,)]


def _row(finding: Finding, is_number: bool) -> tuple[str, ...]:
    box = finding.box and "left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}".format(*finding.box)
    return f"{finding.score:7.4g}" if is_number else f"{finding.score:7.2%}", finding.label, finding.text or box or ""
