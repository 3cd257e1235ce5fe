"""What the worker sends back."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from onnxport.graph import Array, Dim


class Failure(TypedDict):
    status: str
    code: str
    message: str
    cause: NotRequired[str]
    """The message without its advice."""
    where: NotRequired[str | None]
    package: NotRequired[str | None]
    """What to install."""
    methods: NotRequired[list[str]]
    """Other methods of the model that take the given inputs."""
    prefixes: NotRequired[list[str]]
    prefix: NotRequired[str]
    faults: NotRequired[dict[str, list[str]]]
    """For weights that do not fit: the keys that have each kind of fault."""


class Node(TypedDict):
    type: str
    scope: str
    """The path of the link that applied it."""
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    where: str | None


class Escape(TypedDict):
    where: str
    position: int
    """How many nodes had been recorded by then."""


class Recorded(TypedDict):
    """One run of the model. A run that failed has only `failure`."""

    nodes: list[Node]
    shapes: dict[str, list[int]]
    inputs: dict[str, str]
    names: dict[str, str]
    """The tensor of each name that `--output` accepts."""
    results: list[str]
    links: list[str]
    escapes: list[Escape]
    scored: bool
    failure: NotRequired[Failure]


class Constant(TypedDict):
    """It has either a key in the weights file, or an array that broadcasts to its shape."""

    name: str | None
    shape: list[int]
    key: NotRequired[str]
    array: NotRequired[Array]


class Input(TypedDict):
    name: str
    shape: list[Dim]
    dtype: str


class Override(TypedDict):
    """Something that the code would have done otherwise, were it not in test mode."""

    what: str
    where: str | None
    is_about: Literal["statistics", "dropout"] | None
    """Set if only the user can know what is right."""


class Traces(TypedDict):
    traces: list[Recorded]
    constants: dict[str, Constant]
    inputs: list[Input]
    arguments: list[str]
    parameters: int | None
    links: dict[str, int]
    classes: int | None
    was_classifier: bool
    keeps_state: bool
    states: dict[str, str]
    """The attributes through which a second call read the first one's results, each with its type."""
    untrained: list[str]
    """The arrays that differ between two builds, or else the parameters whose training was skipped."""
    was_training_skipped: bool
    loads_weights: bool
    thresholds: list[int]
    varying: list[str]
    """The lines whose work on constants differed between the traces, if that was sought."""
    methods: list[str]
    overridden: list[Override]
    normalises: bool
    """Whether a batch normalisation link ran."""
    skipped: str | None
    """Which statements of the user's files did not run."""
    translated: list[str]
    """The files that were read as Python 2."""
