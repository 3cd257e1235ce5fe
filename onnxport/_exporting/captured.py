"""What an exporter does for `capture`: it runs a script, and holds the model that the script has called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, NotRequired, TypedDict

from onnxport._base.job import Job
from onnxport._base.specs import Arrays
from onnxport._exporting.contract import Conversion


class Ending(TypedDict):
    kind: Literal["ended", "failed", "calls", "trains"]
    """With the last two, the script was stopped."""
    cause: NotRequired[str]
    where: NotRequired[str | None]
    package: NotRequired[str]
    """The one whose import failed."""


class Candidate(TypedDict):
    name: str
    calls: int
    parameters: int


class SeenCall(TypedDict):
    arrays: Arrays
    constants: dict[str, str]
    """Each as Python would spell it."""
    fed_back: list[str]
    """The arrays that were results of the call before."""


class SeenModel(TypedDict):
    """The fields from `untrained` on are there only if there are `calls`."""

    calls: list[SeenCall]
    """The last calls, as far as one state of the model repeats their results."""
    error: str | None
    """What the model raised when a call was repeated."""
    is_optimised: bool
    is_training: bool
    untrained: list[str]
    """The weights that are still as they were drawn at random."""
    is_seeded: bool
    is_partly_loaded: bool
    mode: Literal["same", "noisy", "differs"]
    """How the script's results compare with those of evaluation mode."""
    normalises: NotRequired[bool]
    """Whether the script ran a batch normalisation with each batch's own statistics."""


class Observed(TypedDict):
    ending: Ending
    candidates: list[Candidate]
    """The models that `--module` names or, if it names none, those that the script called."""
    chosen: int
    """How many of them are meant."""
    methods: list[str]
    """Methods of other models from which a candidate was called."""
    idle: list[Candidate]
    """Models that were built and not called."""
    model: NotRequired[SeenModel]


class Captured(ABC):
    """A `call` is a position in the `calls` that were observed. It supplies every argument that is not replaced."""

    observed: Observed

    @abstractmethod
    def run(self, call: int, feed: Arrays, job: Job) -> Arrays:
        """The results under their ONNX names, with the job's constants and outputs. Raises `ReferenceFailed`."""

    @abstractmethod
    def convert(self, call: int, job: Job, *, batch_may_be_fixed: bool) -> Conversion:
        """The job's `inputs` name each array to replace, and its `data` has the samples."""

    @abstractmethod
    def how_to_install(self, package: str) -> str:
        """The advice for a package that the script's interpreter lacks."""

    @abstractmethod
    def close(self) -> None:
        """End the script's process."""
