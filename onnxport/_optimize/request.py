"""What `optimize` was asked to do, and what it reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport._answers.accuracy import Accuracy
from onnxport._base.problems import Problem, Progress, Report, StrPath, add_new
from onnxport._base.specs import TensorSpec
from onnxport._inputs.data import UserSamples
from onnxport._runtime.figures import Figures
from onnxport._verify.comparison import Verification


@dataclass(frozen=True, kw_only=True)
class Request:
    precision: str | None
    min_similarity: float
    samples: UserSamples
    labels: Sequence[str] | None
    photo_options: Mapping[str, Any]
    """Those of `run` that were given."""
    label_file: StrPath | None
    inputs: Sequence[TensorSpec]
    outputs: Sequence[str]
    dims: Mapping[str, int]
    opset: int | None
    embed_preprocessing: bool
    tolerance: float | None
    external_data: bool
    progress: Progress


@dataclass(kw_only=True)
class Attempt:
    """One way of lowering the precision, with the fewest float32 layers that passed, or else at its best."""

    recipe: str
    passed: bool = False
    similarity: float | None = None
    top_class_agreement: float | None = None
    kept_in_float: list[str] = field(default_factory=list)
    """The nodes that stay in float32 because they are sensitive, or would overflow."""
    size_bytes: int | None = None
    latency_ms: float | None = None
    """Measured only if it passed."""
    error: str | None = None
    """Why the recipe gave no model that runs."""


@dataclass(kw_only=True)
class OptimizeReport(Report):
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
    """How many of the samples set the ranges of int8 and ranked its layers."""
    similarity: float | None = None
    """The least cosine with the original, over all samples and outputs."""
    min_similarity: float | None = None
    top_class_agreement: float | None = None
    max_error: float | None = None
    """The largest error on the samples, as a share of the original's largest value."""
    accuracy: Accuracy | None = None
    recipe: str | None = None
    kept_in_float: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    """The proof that every step before the change of precision kept the results."""
    files: list[OptimizeReport] = field(default_factory=list)
    """For a task folder, the report of each model in it."""

    def warn(self, code: str, message: str) -> None:
        add_new(self.warnings, [Problem(code, message)])
