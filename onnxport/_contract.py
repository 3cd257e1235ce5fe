"""What an exporter is given and what it hands back. `onnxport.plugin` publishes these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from onnxport._problems import OnnxportError, Problem, Progress, UnavailableError, UsageError, no_progress
from onnxport._specs import Array, Arrays, TensorSpec

if TYPE_CHECKING:
    import numpy as np
    import onnx

    from onnxport._formats.metadata import Preprocessing

DEFAULT_OPSET = 18


@dataclass(frozen=True, kw_only=True)
class Job:
    """One request to convert a model, with the options as the user gave them."""

    source: str | None = None
    model: object | None = None
    """A live model passed to the Python API in place of `source`."""
    weights: str | None = None
    predict: str | None = None
    init: str | None = None
    inputs: Sequence[TensorSpec] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    args: Mapping[str, object] = field(default_factory=dict)
    opset: int = DEFAULT_OPSET
    portable: bool = False
    wants_reference: bool = True
    """False when nothing will be compared with the framework, so the exporter need not prepare it."""
    trust_pickle: bool = False
    python: str | None = None
    """An interpreter of the user's that has the source framework."""
    command: str = "onnxport export"
    """The same request as a shell command, without `--weights`."""
    progress: Progress = no_progress
    warnings: list[Problem] = field(default_factory=list)

    def warn(self, code: str, message: str, *, op: str | None = None, where: str | None = None) -> None:
        """Add a note to the report, once."""
        warning = Problem(code, message, op=op, where=where)
        if warning not in self.warnings:
            self.warnings.append(warning)

    def weights_unavailable(self, what: str, cause: str) -> UnavailableError:
        """The error for published weights that cannot be had. Untrained ones are offered, never substituted."""
        return UnavailableError(
            "weights_unavailable",
            f"{what} cannot be downloaded ({cause}). Use a file of your own, or untrained weights:\n"
            f"{self.command} --weights FILE\n{self.command} --weights none",
        )


class ReferenceFailed(Exception):
    """The source framework could not run the model on these inputs. The message says why."""


class Reference(ABC):
    """The source framework, running the source model."""

    name: str
    """Shown in the report, with the version. It is read after the first run."""

    layers: Mapping[str, str] = {}
    """Inner ONNX tensors that `run` can also give, each with a description of the layer that makes it."""

    @abstractmethod
    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        """The named ONNX tensors for each feed, in the ONNX model's layout. Raises `ReferenceFailed`."""

    def locate(self, model: Path, feed: Arrays, tolerance: float) -> str | None:
        """Describe the first layer at which the written model diverges on `feed`."""
        from onnxport._verify.divergence import first_divergence

        return first_divergence(model, self, feed, tolerance)

    def timed(self, feed: Arrays, *, threads: int | None, device: str) -> Callable[[], object]:
        """A prepared call that runs the source model once and waits for the result. `bench` times it."""
        raise UsageError("cannot_time_source", f"{self.name} cannot be timed. Leave out --source.")


@dataclass(kw_only=True)
class Conversion:
    """A converted model, not yet written."""

    model: onnx.ModelProto
    weights: Arrays = field(default_factory=dict)
    """Initializers kept out of `model`. They are streamed into the file, so views of a mapped file cost no memory."""
    files: Sequence[Path] = ()
    """The files read. Their names go into the metadata, and none may be the output."""
    trained: Literal["trained", "untrained", "unknown"] = "trained"
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    method: str | None = None
    """Which route made the model, where an exporter has several."""
    reference: Reference | None = None
    reference_hint: str = "Pass --expect IO.npz with inputs and outputs recorded from the source model."
    """How to get a reference, shown when there is none."""
    rounded: Sequence[str] = ()
    """Integer outputs cut from floats, such as pixels. A few of their values may be one step off, with a warning."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Example sizes of dynamic axes. `--dim` overrides them."""
    doubtful_sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Sizes of dynamic axes at which the exporter has reason to doubt its model. They are verified too."""
    sample: Callable[[TensorSpec, tuple[int, ...], np.random.Generator], Array | None] | None = None
    """Makes a valid test input of the given shape, or returns None to accept random numbers."""
    fallback: Callable[[OnnxportError], Conversion] | None = None
    """Gives another attempt when this one fails the checker or verification, or raises to give up.

    A model that is right at the example sizes alone fails with code `dynamic_axis_fails`, the axis in `where`.
    """


@dataclass(kw_only=True)
class Inspection:
    """What a source model holds."""

    format: str
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    parameters: int | None = None
    """None when the weights are not at hand."""
    operators: Mapping[str, int] = field(default_factory=dict)
    unsupported: Sequence[Problem] = ()


class Exporter(ABC):
    """Converts one framework's models. Register the class in the `onnxport.exporters` entry-point group.

    Every exporter is imported to recognise a source, so import the framework inside the methods.
    """

    def recognises(self, job: Job) -> bool:
        """Whether the source's content, or its spelling if it is no file, says that it is ours."""
        return False

    @abstractmethod
    def convert(self, job: Job) -> Conversion:
        """Convert at exactly `job.opset`, or raise an `OnnxportError` that lists everything in the way."""

    def load_reference(self, job: Job) -> Reference:
        """The source model, for `bench`. Override it if loading is quicker than converting."""
        conversion = self.convert(job)
        if conversion.reference is None:
            raise UnavailableError("no_reference", f"the source model cannot be run. {conversion.reference_hint}")
        return conversion.reference

    def inspect(self, job: Job) -> Inspection:
        """Describe the source. By default it is converted, and the result described."""
        from onnxport._formats.onnx_file import summarise

        conversion = self.convert(job)
        return summarise(conversion.model, "converted to ONNX", conversion.weights)
