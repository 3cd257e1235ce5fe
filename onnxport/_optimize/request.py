"""What `optimize` was asked to do, and what it reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport._answers.accuracy import Accuracy
from onnxport._base.problems import Problem, Progress, StrPath, add_new, counted
from onnxport._base.specs import TensorSpec
from onnxport._inputs.data import UserSamples
from onnxport._runtime.figures import Figures
from onnxport._verify.comparison import Verification
from onnxport._verify.criteria import Criteria, LoweredReport

INT4_OPSET = 21
"""From here on, standard operators take 4-bit weights."""


@dataclass(frozen=True, kw_only=True)
class Request:
    criteria: Criteria = field(default_factory=Criteria)
    """With the precision."""
    prefer: str | None = None
    fuse: bool = False
    samples: UserSamples = field(default_factory=UserSamples)
    text_file: StrPath | None = None
    labels: Sequence[str] | None = None
    photo_options: Mapping[str, Any] = field(default_factory=dict)
    """Those of `run` that were given."""
    label_file: StrPath | None = None
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[str] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    opset: int | None = None
    embed_preprocessing: bool = False
    tolerance: float | None
    external_data: bool
    progress: Progress

    @property
    def precision(self) -> str | None:
        return self.criteria.precision


@dataclass(kw_only=True)
class Attempt:
    """One way of lowering the precision, with as few layers left out as will pass, or else at its best."""

    recipe: str
    passed: bool = False
    similarity: float | None = None
    top_class_agreement: float | None = None
    agreement: float | None = None
    perplexity_ratio: float | None = None
    kept_in_float: list[str] = field(default_factory=list)
    """The nodes that stay in float32 because they are sensitive, or would overflow."""
    kept_at_8_bits: list[str] = field(default_factory=list)
    """Under int4, the sensitive nodes."""
    size_bytes: int | None = None
    latency_ms: float | None = None
    """Measured only if it passed."""
    error: str | None = None
    """Why the recipe gave no model that runs."""

    @property
    def kept(self) -> str:
        """What stays at a higher precision, in words."""
        kinds = {"in float32": self.kept_in_float, "at 8 bits": self.kept_at_8_bits}
        return " and ".join(f"{counted(len(nodes), 'node')} {how}" for how, nodes in kinds.items() if nodes)


@dataclass(kw_only=True)
class OptimizeReport(LoweredReport):
    model: str | None = None
    output: Path | None = None
    """The model or the task folder, if one was written."""
    data_file: Path | None = None
    precision: str | None = None
    steps: list[str] = field(default_factory=list)
    """What was done, as the result's metadata records it."""
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    before: Figures | None = None
    after: Figures | None = None
    input: str | None = None
    """Where the samples came from: `data`, `image` or `random`."""
    samples: int = 0
    calibration_samples: int = 0
    """How many of the samples set the ranges of int8, or guided the rounding of int4."""
    accuracy: Accuracy | None = None
    recipe: str | None = None
    kept_in_float: list[str] = field(default_factory=list)
    kept_at_8_bits: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    """The proof that every step before the change of precision kept the results."""
    files: list[OptimizeReport] = field(default_factory=list)
    """For a task folder, the report of each model in it."""

    def warn(self, code: str, message: str) -> None:
        add_new(self.warnings, [Problem(code, message)])
