"""One input with both sides' results, and the verdict on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxport._base.specs import Arrays
from onnxport._inputs.samples import Samples
from onnxport._verify.measure import Difference, LayerError
from onnxport._verify.reference import Reference

Reason = Literal["tie", "boundary", "noise", "amplified", "printed", "saturated"]
Origin = Literal["own", "made up", "extreme"]
"""Of an input. The user's own is never set aside. An extreme one is made up to reach clamps, far outside the usual
range, so only a gross error counts."""


def origin_of(samples: Samples) -> Origin:
    return "made up" if samples.origin == "random" else "own"


@dataclass(frozen=True)
class LeftOut:
    """Values that differ by more than the tolerance, and that the reference excuses."""

    name: str
    reason: Reason
    count: int
    error: float
    precision: str = ""
    """That of the recording, in words."""


@dataclass
class Verdict:
    error: float = 0.0
    """The largest error as a share of the reference's largest value, without the values that were left out."""
    failure: Difference | None = None
    layer: str | None = None
    """Where a failure begins, if the reference can show that."""
    layers: Sequence[LayerError] = ()
    """For a failure, the error of each layer that the reference can give."""
    agreed: dict[str, float] = field(default_factory=dict)
    """The arrays that agree, each with the precision to which it was recorded, or 0."""
    unstable: list[str] = field(default_factory=list)
    """The arrays about which this made-up input proves nothing, as when a nudge changes them widely."""
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass
class Run:
    """One feed, with the candidate's results in `got` and the reference's in `want`. Only the latter's names count."""

    feed: Arrays
    got: Mapping[str, Any]
    want: Mapping[str, Any]
    labels: Sequence[str] = ()
    """What the input is, for the report."""
    graph: str | None = None
    """The name of the file that ran, if the candidate has several."""
    reference: Reference | None = None
    """What gave `want`. With none, that is a recording."""
    origin: Origin = "own"
    jumps: Mapping[str, float] = field(default_factory=dict)
    """Those that a recorded run has: see `RecordedRun`."""
    is_repeat: bool = False
    """Whether this repeats an earlier run without the optimiser, so that it is not counted."""
    error: str | None = None
    """Why the candidate gave no results."""
    verdict: Verdict = field(default_factory=Verdict)
    """Set when the run has been compared."""

    @property
    def failure(self) -> Difference:
        """Of a run that `first_failure` has returned."""
        assert self.verdict.failure is not None
        return self.verdict.failure
