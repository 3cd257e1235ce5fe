"""What `compare` reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnxport._answers.accuracy import Accuracy
from onnxport._answers.classes import Prediction
from onnxport._base.specs import TensorSpec
from onnxport._runtime.execution import Failure
from onnxport._runtime.figures import Figures
from onnxport._verify.comparison import Verification
from onnxport._verify.criteria import LoweredReport
from onnxport._verify.divergence import Divergence
from onnxport._verify.measure import LayerError


@dataclass(kw_only=True)
class RuntimeResult:
    name: str
    status: Literal["matches", "differs", "not_installed", "no_device"] | Failure
    max_error: float | None = None
    """The largest error as a share of the reference's largest value. Infinite (null in JSON) for a wrong shape."""
    version: str | None = None
    error: str | None = None
    """What went wrong, in words."""
    top_class: Prediction | None = None
    divergence: Divergence | None = None
    layers: list[LayerError] = field(default_factory=list)
    """Against ONNX Runtime with its optimiser off, if the runtime differs or a page is written."""
    cpu_nodes: list[str] = field(default_factory=list)
    """The nodes that ran on the CPU although another device was asked for."""


@dataclass(kw_only=True)
class CompareReport(LoweredReport):
    model: str | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    graphs: list[CompareReport] = field(default_factory=list)
    """For a task folder with several graphs, the report of each."""
    input: str | None = None
    """`image`, `data` or `random`."""
    reference: str | None = None
    """`onnxruntime`, `recorded` for the outputs stored with the data, or `model` when two files are compared."""
    tolerance: float | None = None
    device: str = "cpu"
    top_class: Prediction | None = None
    """The class that the reference finds likeliest."""
    runtimes: list[RuntimeResult] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    """The verdict, and what was compared."""
    other: str | None = None
    """The second file, if there is one. The fields from here on, and the inherited figures, are for that case."""
    before: Figures | None = None
    after: Figures | None = None
    samples: int = 0
    accuracy: Accuracy | None = None
    parting: Divergence | None = None
    """The first tensor that both files name and at which they differ."""
