"""What an exporter is given and what it hands back. `onnxport.plugin` publishes these."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal

import onnx

from onnxport._base.job import Job
from onnxport._base.problems import OnnxportError, Problem, UnavailableError
from onnxport._base.specs import Array, TensorSpec
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import graphs, input_specs, output_specs
from onnxport._verify.hints import Hints
from onnxport._verify.reference import Reference


@dataclass(kw_only=True)
class Conversion(Hints):
    """A converted model, not yet written."""

    model: onnx.ModelProto
    files: Sequence[Path] = ()
    """The files read. Their names go into the metadata, and none may be the output."""
    trained: Literal["trained", "untrained", "unknown"] = "trained"
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    method: str | None = None
    """Which route made the model, where an exporter has several."""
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

    uses: ClassVar[Collection[str] | None] = None
    """Which of the job's optional fields it reads: weights, weights_key, predict, init, args, call, python,
    trust_pickle, converters, batch_statistics and state.

    Any other that is given is a usage error. Leave out `args` if they are read through `Job.setting`. None
    means that it may read them all.
    """

    def models_among(self, files: Sequence[Path], job: Job) -> list[Path]:
        """Which files of a folder are models of this framework. A folder with one such file is a source."""
        return [file for file in files if self.recognises(replace(job, source=str(file)))]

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
        conversion = self.convert(job)
        return summarise(conversion.model, "converted to ONNX", conversion.weights)


def summarise(model: onnx.ModelProto, format: str, weights: Mapping[str, Array] | None = None) -> Inspection:
    every = list(graphs(model.graph))
    stored = sum(math.prod(tensor.dims) for graph in every for tensor in graph.initializer)
    return Inspection(
        format=format,
        inputs=input_specs(model),
        outputs=output_specs(model),
        parameters=stored + sum(array.size for array in (weights or {}).values()),
        operators=Counter(node.op_type for graph in every for node in graph.node),
    )
