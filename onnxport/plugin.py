"""The interface for plugins. See docs/plugins.md."""

from onnxport._base.job import Job
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    Problem,
    UnavailableError,
    UnsupportedError,
    UsageError,
    unused_option,
)
from onnxport._base.specs import TensorSpec
from onnxport._exporting.contract import Conversion, Exporter, FileKind, Inspection
from onnxport._exporting.driver import GraphExporter, SourceGraph, SourceInput
from onnxport._formats.metadata import Preprocessing
from onnxport._inputs.roles import Role
from onnxport._process.envs.recipe import Recipe
from onnxport._runtime.runtime import Runtime
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport._verify.remote import Probe, WorkerReference

__all__ = [
    "Conversion",
    "Exporter",
    "FileKind",
    "GraphExporter",
    "Inspection",
    "InvalidError",
    "Job",
    "MismatchError",
    "OnnxportError",
    "Preprocessing",
    "Probe",
    "Problem",
    "Recipe",
    "Reference",
    "ReferenceFailed",
    "Role",
    "Runtime",
    "SourceGraph",
    "SourceInput",
    "TensorSpec",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
    "WorkerReference",
    "unused_option",
]
