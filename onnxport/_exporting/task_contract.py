"""What the core asks of an exporter that knows tasks. It is private: the exporter's method `_tasks` gives it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from onnxport._base.job import Job
from onnxport._base.problems import Problem, UsageError
from onnxport._base.specs import Array, Arrays, TensorSpec

if TYPE_CHECKING:
    from PIL.Image import Image

    from onnxport._exporting.contract import Conversion, Exporter
    from onnxport._formats.task_folder import TaskFolder


class Graphs(Protocol):
    """The written graphs of a folder, by their file names."""

    def inputs(self, graph: str) -> Sequence[TensorSpec]: ...

    def run(self, graph: str, feed: Arrays) -> Arrays:
        """The graph takes what it needs from `feed`, in its own types."""


@dataclass(frozen=True)
class Comparison:
    """One run of one graph, with what the framework gives."""

    graph: str
    label: str
    """The kind of input, for reports."""
    feed: Arrays
    got: Arrays
    want: Arrays


@dataclass(kw_only=True)
class TaskConversion:
    """A model that is loaded for a task. Its graphs are made on demand, since that is the slow part."""

    task: str
    graphs: Mapping[str, Callable[[], Conversion]]
    companions: Mapping[str, Path | bytes]
    reference: str
    """The framework and its version."""
    comparisons: Callable[[Graphs], Iterator[Comparison]]
    change_exporter: Callable[[], bool]
    """Called when a graph has failed. It says whether `graphs` will now be made another way."""


@dataclass(frozen=True, kw_only=True)
class Question:
    texts: Sequence[str] = ()
    image: Image | None = None
    audio: Callable[[int], Array] | None = None
    """Gives the sound as one channel at the sampling rate that is asked for."""
    top: int = 5
    min_score: float = 0.3
    max_tokens: int | None = None
    warnings: list[Problem] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        """Add a note to the report, once."""
        if (warning := Problem(code, message)) not in self.warnings:
            self.warnings.append(warning)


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
    """What a task makes of one input. Each task fills one of `text`, `labels` and `embedding_shape`."""

    task: str = ""
    text: str | None = None
    labels: list[Finding] | None = None
    embedding_shape: tuple[int, ...] | None = None
    regression: bool = False
    """Whether the labels' scores are the model's own numbers. Otherwise they are shares, from 0 to 1."""
    _arrays: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The graph's outputs, or the `tokens` that were generated."""


class Tasks(Protocol):
    def convert(self, job: Job) -> TaskConversion: ...

    def answer(self, folder: TaskFolder, graphs: Graphs, question: Question) -> Answer: ...


def tasks_of(exporter: Exporter, framework: str) -> Tasks:
    hook: Callable[[], Tasks] | None = getattr(exporter, "_tasks", None)
    if hook is None:
        raise UsageError("bad_option", f"--task is for hf: models, and this is a {framework} model. Leave it out.")
    return hook()
