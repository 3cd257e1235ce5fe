"""The interface for plugins. See docs/plugins.md."""

from onnxport._contract import Conversion, Exporter, Inspection, Job, Reference, ReferenceFailed
from onnxport._envs.recipe import Recipe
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
from onnxport._runtimes.runtime import Runtime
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
    "Recipe",
    "Reference",
    "ReferenceFailed",
    "Runtime",
    "TensorSpec",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
]
