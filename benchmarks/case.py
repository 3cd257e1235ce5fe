"""What each module in `benchmarks/cases` lists in its `CASES`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """All commands run in the case's own folder."""

    name: str
    build: Callable[[Path], None]
    """Makes the full-size model, with seeded weights, in the folder."""
    weights: str
    """The large file, whose plain copy is the floor."""
    arguments: Sequence[str]
    """For `onnxport export`, without `-o` and `--verify`."""
    peer: Callable[[], Command]
    """The framework's own route: load, convert, check, and save as `peer.onnx`."""
    least_speedup: float | None
    most_memory: float | None
    """As a share of the peer's peak."""
    least_verified_speedup: float | None = None
    """Of our verified export over the peer's unverified one."""
    most_verified_memory: float | None = None
    """As a share of the peer's peak."""
