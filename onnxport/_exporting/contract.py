"""What an exporter is given and what it hands back. `onnxport.plugin` publishes these."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import onnx

from onnxport._base.job import Job, Script
from onnxport._base.problems import OnnxportError, Problem, UnavailableError, UsageError
from onnxport._base.specs import Array, TensorSpec
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import graphs, input_specs, output_specs, parameter_counts
from onnxport._verify.reference import Hints, Reference

if TYPE_CHECKING:
    from onnxport._answers.tasks import Answer, Question
    from onnxport._exporting.captured import Captured
    from onnxport._formats.task_folder import TaskFolder
    from onnxport._runtime.task_graphs import FolderGraphs
    from onnxport._verify.runs import Run

FileKind = Literal["model", "graph", "weights", "folder", "code", "checkpoint"]
"""A `model` is whole, and a `graph` needs `weights`. A `folder` file, such as config.json, makes its folder a model.
`code` needs its inputs described, and a `checkpoint` holds weights for code."""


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
    warnings: list[Problem] = field(default_factory=list)
    """Those that hold for this conversion and not for its fallbacks. They are reported if it is the one written."""
    fallback: Callable[[OnnxportError], Conversion] | None = None
    """Gives another attempt when this one fails the checker or verification, or raises to give up.

    A model that is right at the example sizes alone fails with code `dynamic_axis_fails`, the axis in `where`.
    """


@dataclass(kw_only=True)
class Task(ABC):
    """A model that is loaded for `--task`, whose result is a folder. Only the built-in exporters have tasks."""

    name: str
    graphs: Sequence[str]
    """The names of its ONNX files, in the order in which they run."""
    companions: Mapping[str, Path | bytes]
    """Its other files, such as the tokenizer's."""
    reference: str
    """The framework and its version."""
    source: Mapping[str, object] = field(default_factory=dict)
    """What the folder records of where the model came from."""

    @abstractmethod
    def convert(self, failure: OnnxportError | None) -> Mapping[str, Conversion]:
        """Each of the `graphs`. After a `failure` it makes them in another way, or raises to give up."""

    @abstractmethod
    def runs(self, folder: Path) -> Generator[Run, None, None]:
        """Do the task with the graphs in this folder and with the framework, step by step."""

    def close(self) -> None:  # noqa: B027
        """Free the framework's process."""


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
    trust_pickle, trust_remote_code, revision, converters, batch_statistics and state.

    Any other that is given is a usage error. Leave out `args` if they are read through `Job.setting`. None
    means that it may read them all.
    """

    def identify(self, path: str, start: bytes) -> FileKind | None:
        """What a file of a folder is to this framework. `start` is its first 4 kB.

        `scan` asks this of every file in a tree, so it should turn most of them down by `start` alone.
        """
        return "model" if self.recognises(Job(source=path)) else None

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

    def capture(self, job: Job, script: Script) -> Captured:
        """Run the script, and watch its calls. Only the built-in exporters of code do."""
        raise UsageError("bad_option", "capture is for PyTorch and Chainer scripts. Leave out --from.")

    def load_task(self, job: Job) -> Task:
        """The model for `job.task`."""
        raise UsageError("bad_option", "--task is for hf: models, and this is another kind. Leave it out.")

    def answer_task(self, folder: TaskFolder, graphs: FolderGraphs, question: Question) -> Answer:
        """Do the task of a folder that this exporter has made."""
        raise UsageError("bad_option", f"a {folder.framework} model has no tasks. Name one ONNX file in the folder.")

    def inspect(self, job: Job) -> Inspection:
        """Describe the source. By default it is converted, and the result described."""
        conversion = self.convert(job)
        return summarise(conversion.model, "converted to ONNX", conversion.weights)


def summarise(model: onnx.ModelProto, format: str, weights: Mapping[str, Array] | None = None) -> Inspection:
    every = list(graphs(model.graph))
    counts = {tensor.name: math.prod(tensor.dims) for graph in every for tensor in graph.initializer}
    stored = sum((parameter_counts(model) | counts).values())
    return Inspection(
        format=format,
        inputs=input_specs(model),
        outputs=output_specs(model),
        parameters=stored + sum(array.size for array in (weights or {}).values()),
        operators=Counter(node.op_type for graph in every for node in graph.node),
    )
