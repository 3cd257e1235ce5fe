"""What can be asked of a task folder, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxport._base.problems import Problem, add_new
from onnxport._base.specs import Array, Arrays, show_shape

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class Question:
    texts: Sequence[str] = ()
    image: Image | None = None
    audio: Callable[[int], Array] | None = None
    """Gives the sound as one channel at the sampling rate that is asked for."""
    top: int = 5
    min_score: float = 0.3
    max_tokens: int | None = None
    draws: bool = False
    """Whether the answer is wanted as a picture too."""
    trust_remote_code: bool = False
    warnings: list[Problem] = field(default_factory=list)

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
    """What a task makes of one input. Each task fills one of `text`, `labels`, `embedding_shape` and `depths`."""

    task: str = ""
    text: str | None = None
    labels: list[Finding] | None = None
    embedding_shape: tuple[int, ...] | None = None
    depths: tuple[float, float] | None = None
    """The least and the greatest value of a depth map."""
    regression: bool = False
    """Whether the labels' scores are the model's own numbers. Otherwise they are shares, from 0 to 1."""
    _arrays: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The graph's outputs, or the `tokens` that were generated."""
    _picture: Image | None = field(default=None, repr=False, compare=False)


def rows(found: Answer) -> list[tuple[str, ...]]:
    """The answer as the rows of a table."""
    if found.text is not None:
        return [(line.expandtabs(4),) for line in found.text.strip().splitlines() or [""]]
    if found.labels is not None:
        return [_row(finding, found.regression) for finding in found.labels] or [("Nothing was found.",)]
    if found.depths is not None:
        return [("A depth map with values from {:.4g} to {:.4g}".format(*found.depths),)]
    return [(f"An embedding of the shape {show_shape(found.embedding_shape or ())}",)]


def _row(finding: Finding, is_number: bool) -> tuple[str, ...]:
    box = finding.box and "left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}".format(*finding.box)
    return f"{finding.score:7.4g}" if is_number else f"{finding.score:7.2%}", finding.label, finding.text or box or ""
