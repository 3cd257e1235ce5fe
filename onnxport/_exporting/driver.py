"""The driver that all graph formats share: from a reader's nodes to a conversion or an inspection."""

from __future__ import annotations

import bisect
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from onnxport._base.dims import Dim
from onnxport._base.job import Job
from onnxport._base.problems import (
    InvalidError,
    OnnxportError,
    Problem,
    UnsupportedError,
    UsageError,
    listing,
    raise_together,
)
from onnxport._base.shell import shell_words
from onnxport._base.specs import BATCH, Array, TensorSpec, concrete, example_sizes, match_inputs
from onnxport._exporting.batch import prefer_dynamic_batch
from onnxport._exporting.contract import Conversion, Exporter, Inspection
from onnxport._exporting.converters import HOW_TO_ADD, users_registry
from onnxport._exporting.fitting import FittingInputs, ask_for_shape, fit_inputs
from onnxport._exporting.shapes import ANY
from onnxport._formats.metadata import Preprocessing
from onnxport._inputs.roles import Role
from onnxport._verify.reference import Reference, ReferenceFailed
from onnxport.graph import Builder, Registry, SourceNode, Value, Walker, needed, require_outputs

_LENGTHS = [2**power for power in range(4, 18)]


@dataclass
class SourceInput:
    """An input as the source describes it."""

    name: str
    shape: tuple[Dim, ...] | None = None
    """None if the source does not store all of it. The user is then asked for `--input`."""
    dtype: str = "float32"
    role: Role | None = None
    dynamic_shape: tuple[Dim, ...] | None = None
    """The shape to try first. By default it is `shape` with a dynamic batch in place of the first size."""
    example: str = ANY
    """What is known of the shape if the source does not store it. Capitals stand for sizes that are to be found."""


@dataclass(kw_only=True, eq=False)
class SourceGraph:
    """A model as its reader found it. A format with special needs overrides the hooks, which follow `inspect`."""

    job: Job
    format: str
    files: Sequence[Path]
    """The files read. Problems name the first."""
    registry: Registry
    nodes: Sequence[SourceNode]
    """In the order in which they run."""
    inputs: Sequence[SourceInput]
    outputs: Sequence[str]
    """The tensors that become outputs when the user names none."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    dropped_heads: Sequence[str] = ()
    """The names of the losses and metrics that the reader left out."""
    name: str = "model"
    trained: Literal["trained", "untrained", "unknown"] = "trained"
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    tries_sizes: bool = False
    """Whether to find, by extra walks at fixed sizes, an example height, width or length that the network takes."""
    states: dict[str, str] = field(default_factory=dict)
    """Set by `walk` if the model carries state between calls: see `Conversion.states`."""

    def convert(self) -> Conversion:
        """Convert with a dynamic batch if the graph allows, or raise an error that lists everything in the way."""
        if self.dropped_heads and not self.job.outputs:
            self.job.warn("heads_dropped", f"left out the loss and metric heads: {listing(self.dropped_heads)}.")
        if self.input_specs(True) == self.input_specs(False):
            return self._convert(False)
        return prefer_dynamic_batch(self._convert)

    def inspect(self) -> Inspection:
        specs = self.input_specs(False)
        walker, outputs = self._walk(specs)
        if faults := walker.faults():
            raise InvalidError.of(faults + walker.unsupported())
        self.job.warnings.extend(problem for question in self.questions(walker) for problem in question.problems)
        return Inspection(
            format=self.format,
            inputs=specs,
            outputs=[
                TensorSpec(name, value.shape, value.dtype.name) if value.known else TensorSpec(name, None)
                for name, value in outputs.items()
            ],
            parameters=self.count_parameters(walker),
            operators=Counter(node.type for node in self.nodes),
            unsupported=walker.unsupported(),
        )

    def chosen_outputs(self) -> dict[str, str]:
        """The source tensor of each ONNX output."""
        made = dict.fromkeys([*(item.name for item in self.inputs), *(n for node in self.nodes for n in node.outputs)])
        require_outputs(self.job.outputs, made, self._file)
        return {name: name for name in self.job.outputs or self.outputs}

    def input_specs(self, dynamic_batch: bool) -> list[TensorSpec]:
        """The inputs that the outputs need, with the user's `--input` in place of what the source says."""
        wanted = set(needed(self.nodes, self.chosen_outputs().values())[1])
        given = match_inputs(self.job.inputs, sorted((x.name for x in self.inputs), key=lambda x: x not in wanted))
        batched = not given or any(BATCH in (spec.shape or ()) for spec in given.values())
        specs = []
        for item in (item for item in self.inputs if item.name in wanted):
            shape, asked = item.shape, given.get(item.name, TensorSpec(None, None))
            if dynamic_batch and shape:
                shape = item.dynamic_shape or ((BATCH, *shape[1:]) if batched and len(shape) > 1 else shape)
            specs.append(
                TensorSpec(item.name, shape if asked.shape is None else asked.shape, asked.dtype or item.dtype)
            )
        return specs

    def with_inputs(self, specs: Sequence[TensorSpec]) -> SourceGraph:
        """The graph to walk with these inputs. Override it if their shapes decide how the source is read."""
        return self

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        """Convert the nodes, and return the value of each ONNX output. The walker holds the inputs and weights."""
        walker.walk(self.nodes, list(outputs.values()))
        return {name: walker.values[tensor] for name, tensor in outputs.items()}

    def obstacles(self, walker: Walker) -> list[OnnxportError]:
        """What else prevents the export, such as missing weights. It is reported with what the walk found."""
        return []

    def questions(self, walker: Walker) -> list[UsageError]:
        """What the source leaves open, from `Job.ask`. It stops an export, and `inspect` shows it as a warning."""
        return []

    def cut(self, walker: Walker) -> list[str]:
        """The `--output` names that end the model before what is unsupported."""
        return walker.cut(self.chosen_outputs().values())

    def roles(self, walker: Walker) -> dict[str, Role]:
        """What the inputs hold, by their source names. Override it if that depends on the shapes that were found."""
        return {item.name: item.role for item in self.inputs if item.role}

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        """The real framework, or else raise `ReferenceFailed` with advice on how to get a reference.

        By now the values have their ONNX names. `inputs` has them by source name, and `walker.origins` the inner ones.
        """
        raise ReferenceFailed(Conversion.reference_hint)

    def count_parameters(self, walker: Walker) -> int | None:
        return sum(array.size for array in self.weights.values()) or None

    @cached_property
    def users_converters(self) -> Registry:
        """Those of `--converters`. They win over the built-in ones."""
        return users_registry(self.job.converters)

    @property
    def _file(self) -> Path | str | None:
        return self.files[0] if self.files else self.job.source

    def _sizes_that_fit(self, specs: Sequence[TensorSpec]) -> dict[str, int]:
        """Example sizes for a dynamic height and width, if the usual ones are too small for the network."""
        images = (spec.shape for spec in specs if spec.shape and len(spec.shape) >= 4)
        axes = {dim for shape in images for dim in shape[1:] if isinstance(dim, str)} - self.job.dims.keys()
        if not axes or any(spec.shape is None for spec in specs):
            return {}
        usual = example_sizes(specs, self.job.dims)
        for factor in (1, 2, 4, 8, 16):
            sizes = {axis: usual[axis] * factor for axis in axes if axis in usual}
            if self._fits(specs, usual | sizes):
                return sizes if factor > 1 else {}
        return {}

    def _least_lengths(self, specs: Sequence[TensorSpec]) -> dict[str, int]:
        """For the dynamic axes of sequences: the least size that the network takes, if the usual one is too small."""
        sequences = (spec.shape for spec in specs if spec.shape and len(spec.shape) < 4)
        usual = example_sizes(specs, {})
        axes = {dim for shape in sequences for dim in shape[1:] if isinstance(dim, str)} & usual.keys() - {BATCH}
        if not axes or any(spec.shape is None for spec in specs):
            return {}

        def fits(size: int) -> bool:
            return self._fits(specs, usual | dict.fromkeys(axes, size))

        if fits(start := max(usual[axis] for axis in axes)) or not (high := next(filter(fits, _LENGTHS), 0)):
            return {}
        return dict.fromkeys(axes, bisect.bisect_left(range(high), True, start, key=fits))

    def _fits(self, specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> bool:
        job = self.job
        self.job = replace(job, warnings=[])  # those of this walk are about other sizes
        try:
            return not self._walk([replace(spec, shape=concrete(spec, sizes)) for spec in specs])[0].faults()
        except OnnxportError:
            return False  # the real walk reports whatever is not due to these sizes
        finally:
            self.job = job

    def _walk(self, specs: Sequence[TensorSpec], kind: type[Walker] = Walker) -> tuple[Walker, dict[str, Value]]:
        b = Builder(self.job.opset)
        values = {name: b.const(array, name=name) for name, array in self.weights.items()}
        values |= {str(spec.name): b.input(str(spec.name), spec.shape, spec.dtype or "float32") for spec in specs}
        walker = kind(b, self.registry | self.users_converters, values, self._file, self.job.warn)
        return walker, self.walk(walker, self.chosen_outputs())

    def _convert(self, dynamic_batch: bool) -> Conversion:
        specs = self.input_specs(dynamic_batch)
        sizes = self._sizes_that_fit(specs) if self.tries_sizes else {}
        least = self._least_lengths(specs) if self.tries_sizes else {}
        walker, outputs = self._walk(specs)
        errors = [*self.obstacles(walker), *self._walk_errors(walker), *self._missing_shapes(specs)]
        raise_together([*errors, *self.questions(walker)])
        inputs = {str(value.name): value for value in walker.b.inputs}
        roles = self.roles(walker)
        model, weights = walker.finish(outputs, self.name)
        conversion = Conversion(
            model=model,
            weights=weights,
            sizes=least | sizes,
            ranges={axis: range(size, 2**62) for axis, size in least.items()},
            files=[*self.files, *map(Path, self.job.converters)],
            trained=self.trained,
            labels=self.labels,
            preprocessing=self.preprocessing,
            roles={str(value.name): roles[name] for name, value in inputs.items() if name in roles},
            states=self.states,
        )
        if self.job.wants_reference:
            try:
                conversion.reference = self.reference(walker, inputs)
            except ReferenceFailed as advice:
                conversion.reference_hint = str(advice)
        return conversion

    def _walk_errors(self, walker: Walker) -> list[OnnxportError]:
        errors: list[OnnxportError] = [InvalidError.of(faults)] if (faults := walker.faults()) else []
        if problems := walker.unsupported():
            if cut := self.cut(walker):
                options = shell_words([word for name in cut for word in ("--output", name)])
                problems.append(Problem("cut_available", f"the part before these operators converts: add {options}"))
            if any(problem.code == "unsupported_operator" for problem in problems):
                self.job.warn("converters_available", HOW_TO_ADD)
            errors.append(UnsupportedError.of(problems))
        return errors

    def _missing_shapes(self, specs: Sequence[TensorSpec]) -> list[UsageError]:
        templates = {item.name: item.example for item in self.inputs}
        return [ask_for_shape(str(s.name), templates[str(s.name)], self._file) for s in specs if s.shape is None]


class GraphExporter(Exporter):
    """An exporter for a format that stores a graph. Only `read` is required."""

    uses: ClassVar[Collection[str] | None] = ("weights", "python", "converters")

    @abstractmethod
    def read(self, job: Job) -> SourceGraph:
        """Read the source's files."""

    def convert(self, job: Job) -> Conversion:
        """The weights decide a shape that neither the source nor the user gives, if only one fits."""
        graph = self.read(job)
        is_open = not job.data and any(spec.shape is None for spec in graph.input_specs(False))
        if found := fit_inputs(self.read, job) if is_open else None:
            return self._convert_with(found, job)
        try:
            return graph.convert()
        except InvalidError as error:
            is_misfit = job.inputs and not job.data and error.problems[0].code == "does_not_fit"
            if is_misfit and (found := fit_inputs(self.read, replace(job, inputs=()))):
                error.problems.append(Problem("shape_available", f"the weights fit {shell_words(found.options)}"))
            raise

    def _convert_with(self, found: FittingInputs, job: Job) -> Conversion:
        """If other shapes fit too, the user is asked, and also learns what else is in the way."""

        def convert(dynamic_batch: bool) -> Conversion:
            specs = found.specs if dynamic_batch else found.fixed
            conversion = self.read(replace(job, inputs=[*job.inputs, *specs])).convert()
            message = f"the model does not store its input's shape, so the weights gave it: {listing(map(str, specs))}."
            conversion.warnings.append(Problem("shape_from_weights", f"{message} By them, {found.choice}."))
            return conversion

        errors: list[OnnxportError] = [] if found.is_only else [*found.questions(job)]
        try:
            conversion = convert(False) if found.specs == found.fixed else prefer_dynamic_batch(convert)
        except OnnxportError as error:
            errors.append(error)
        raise_together(errors)
        return conversion

    def inspect(self, job: Job) -> Inspection:
        return self.read(job).inspect()
