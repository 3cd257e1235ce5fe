"""The interface for plugins. See docs/plugins.md."""

from onnxport._contract import Conversion, Exporter, Inspection, Job, Reference, ReferenceFailed
from onnxport._formats.metadata import Preprocessing
from onnxport._problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    Problem,
    UnavailableError,
    UnsupportedError,
    UsageError,
)
from onnxport._specs import TensorSpec

__all__ = [
    "Conversion",
    "Exporter",
    "Inspection",
    "InvalidError",
    "Job",
    "MismatchError",
    "OnnxportError",
    "Preprocessing",
    "Problem",
    "Reference",
    "ReferenceFailed",
    "TensorSpec",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
]
