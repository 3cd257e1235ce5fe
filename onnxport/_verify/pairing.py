"""Running two ONNX files side by side: which of their inputs and outputs belong together, and what both can be fed."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from onnxport._base.problems import InvalidError, Problem, UsageError, listing
from onnxport._base.specs import Arrays, TensorSpec, dynamic_axes, show_shape
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, declare_shape, input_specs, output_specs
from onnxport._inputs.data import UserSamples
from onnxport._inputs.dataset import Batch, Dataset
from onnxport._inputs.feeding import InputOptions
from onnxport._inputs.own_scaling import with_own_scaling
from onnxport._inputs.samples import Samples, has_plain_inputs, made_up_samples
from onnxport._inputs.sizes import chosen_sizes, sizes_in
from onnxport._inputs.texts import with_implied_inputs
from onnxport._inputs.trials import InputHints, Plan
from onnxport._runtime.half import real_half_session
from onnxport._runtime.ort import OrtError, Session

_MOST_HELD = 4


class Pair:
    """Everything goes by the first file's names. What a caller of the second must know is added to `warnings`."""

    def __init__(
        self, first: OnnxFile, second: OnnxFile, options: InputOptions, given: UserSamples, warnings: list[Problem]
    ) -> None:
        self.first, self.second, self._warnings = first, second, warnings
        self.outputs = self._paired_outputs()
        """For each output that is compared, its name in the second file."""
        self.lost = [info.name for info in first.model.graph.output if info.name not in self.outputs]
        """The outputs that the second file lacks."""
        self.timed = [_load(first), _load(second)]
        """The files as users run them."""
        halves = [_real_half(first), _real_half(second)]
        self.half = None if all(halves) else next((side for side in (0, 1) if halves[side]), None)
        """Which file computes in float16, if only one does."""
        self.sessions = [halves[side] or own if side == self.half else own for side, own in enumerate(self.timed)]
        """The same, but that one rounds and overflows as real float16 does."""
        fed = [name for item in given.data for name in item.arrays]
        self.specs, self._second_specs = (input_specs(file.model, fed) for file in (first, second))
        self.plan: Plan | None = None
        """Of further inputs, unless the models get a photo or take something other than tensors."""
        self._second_photos: Dataset | None = None
        self.samples = self._from_photos(options, given) if given.photos else self._from_arrays(options, given)
        """If they are the user's, only the first few are held."""

    def second_feed(self, batch: Batch) -> Arrays:
        photos = self._second_photos
        return photos.batch(batch.indices[0], 1).feed if photos else self.for_second(batch.feed)

    def results(self, feed: Arrays, second_feed: Arrays) -> tuple[Arrays, Arrays]:
        """The second file's and the first's."""
        want = _run(self.sessions[0], feed, self.first)
        got = _run(self.sessions[1], second_feed, self.second)
        return self._as_first(got), {name: want[name] for name in self.outputs}

    def results_of_second(self, feed: Arrays) -> Arrays:
        """On a feed of the first. Raises `OrtError`."""
        return self._as_first(self.sessions[1].run(self.for_second(feed)))

    def for_second(self, feed: Arrays) -> Arrays:
        return {str(spec.name): _cast(feed[name], spec.dtype) for name, spec in self._partners.items() if name in feed}

    def _as_first(self, results: Arrays) -> Arrays:
        return {name: results[other] for name, other in self.outputs.items()}

    def _paired_outputs(self) -> dict[str, str]:
        files = self.first, self.second
        ours, theirs = ({str(s.name): replace(s, shape=None) for s in output_specs(file.model)} for file in files)
        pairs = _paired(list(ours), list(theirs))
        if not pairs:
            message = f"the models share no output: one gives {listing(ours)}, and the other {listing(theirs)}."
            raise UsageError("different_interface", message, advice="Cut them alike with `onnxport optimize --output`.")
        if added := [name for name in theirs if name not in pairs.values()]:
            message = f"{listing(added)} went uncompared, because only {self.second.path.name} gives that."
            self._warnings.append(Problem("output_not_compared", message))
        self._note_changes("outputs", [(ours[name], theirs[other]) for name, other in pairs.items()])
        return pairs

    def _note_changes(self, kind: str, pairs: Iterable[tuple[TensorSpec, TensorSpec]]) -> None:
        """Other names, other types, and sizes that only the second file fixes."""
        renamed, second = [], self.second.path.name
        for ours, theirs in pairs:
            renamed += [f"{ours.name!r} with {theirs.name!r}"] * (ours.name != theirs.name)
            dims = zip(ours.shape or (), theirs.shape or (), strict=False)
            if ours.dtype != theirs.dtype or any(isinstance(a, str) and isinstance(b, int) for a, b in dims):
                message = f"{second} has {theirs} in place of {ours}, so a program that calls it may need a change."
                self._warnings.append(Problem("interface_changed", message))
        if renamed:
            message = f"the {kind} have other names in {second}, so they were paired in order: {listing(renamed)}."
            self._warnings.append(Problem("renamed", f"{message} A program that calls it must use the new names."))

    def _from_photos(self, options: InputOptions, given: UserSamples) -> Samples:
        """Each model prepares a photo in its own way, or else in the other's."""
        ours, theirs = self.specs, self._second_specs
        metadata, other_metadata = (read_metadata(file.model) for file in (self.first, self.second))
        takes_pixels = [spec.dtype for spec in theirs] == ["uint8"] != [spec.dtype for spec in ours]
        if not (takes_pixels or (metadata.preprocessing and other_metadata.preprocessing)):
            metadata = other_metadata = other_metadata if other_metadata.preprocessing else metadata
        common = options if metadata.preprocessing else with_own_scaling(self.first, options)
        dataset = Dataset(ours, metadata, given, common, self._warnings)
        own = {} if takes_pixels and other_metadata.preprocessing else common
        self._second_photos = Dataset(theirs, other_metadata, given, own, [])
        return Samples([dataset.batch(0, 1)], dataset)

    def _from_arrays(self, options: InputOptions, given: UserSamples) -> Samples:
        names = _paired([str(spec.name) for spec in self._second_specs], [str(spec.name) for spec in self.specs])
        if missing := [str(spec.name) for spec in self._second_specs if spec.name not in names]:
            message = f"it takes {listing(missing)}, which {self.first.path} does not."
            advice = "Name the files the other way round."
            raise UsageError("different_interface", message, advice=advice, file=self.second.path)
        self._partners = {names[str(spec.name)]: spec for spec in self._second_specs}
        pairs = [(spec, self._partners.get(str(spec.name), spec)) for spec in self.specs]
        self.specs = [_common(*pair) for pair in pairs]
        self._note_changes("inputs", pairs)
        model, dims, data = copy.deepcopy(self.first.model), options.get("dims") or {}, given.data
        given = replace(given, data=with_implied_inputs(data, self.specs))
        metadata, shapes = read_metadata(model), {spec.name: spec.shape for spec in self.specs}
        for info in model.graph.input:
            if (shape := shapes.get(info.name)) is not None:
                declare_shape(info, shape)
        try:
            if dataset := Dataset(self.specs, metadata, given, {}, self._warnings) if data else None:
                samples = Samples(list(itertools.islice(dataset.batches(), _MOST_HELD)), dataset)
            else:
                samples = made_up_samples(model, dims, self.sessions[0].run)
        except OrtError as error:
            raise _fails(self.first, error) from None
        if has_plain_inputs(model) and None not in shapes.values():
            sizes = chosen_sizes(self.specs, metadata, dims)
            seen = [sizes_in(feed, self.specs) for feed in samples.feeds]
            if data or not any(found.items() <= sizes.items() for found in seen):  # start from sizes that work
                sizes |= {axis: size for axis, size in seen[0].items() if size}
            self.plan = Plan(model, InputHints(), sizes)
        return samples


def _paired(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """By name, and what is left by position, if as many are left on each side."""
    pairs = {name: name for name in ours if name in theirs}
    rest = [[name for name in names if name not in pairs] for names in (ours, theirs)]
    return pairs | (dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {})


def _common(ours: TensorSpec, theirs: TensorSpec) -> TensorSpec:
    """The shape that both models take."""
    if ours.shape is None or theirs.shape is None:
        return replace(ours, shape=theirs.shape if ours.shape is None else ours.shape)
    pairs = list(zip(ours.shape, theirs.shape, strict=False))
    if len(ours.shape) != len(theirs.shape) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        message = f"no input fits both: {ours.name!r} is {show_shape(ours.shape)} and {show_shape(theirs.shape)}."
        advice = "Pass --image, which is prepared for each, or change one with `onnxport optimize --input`."
        raise UsageError("different_interface", message, advice=advice)
    return replace(ours, shape=tuple(b if isinstance(b, int) else a for a, b in pairs))


def _cast(value: Any, dtype: str | None) -> Any:
    return value.astype(dtype, copy=False) if dtype and hasattr(value, "astype") else value


def _load(file: OnnxFile) -> Session:
    try:
        return Session(file.path, threads=1)
    except OrtError as error:
        message, advice = f"ONNX Runtime cannot load it: {error}.", "Run `onnxport check` on it."
        raise InvalidError("does_not_load", message, advice=advice, file=file.path) from None


def _real_half(file: OnnxFile) -> Session | None:
    try:
        return real_half_session(file)
    except OrtError as error:
        message, advice = f"ONNX Runtime cannot run it in real float16: {error}.", "Run `onnxport check` on it."
        raise InvalidError("does_not_load", message, advice=advice, file=file.path) from None


def _run(session: Session, feed: Arrays, file: OnnxFile) -> Arrays:
    try:
        return session.run(feed)
    except OrtError as error:
        raise _fails(file, error) from None


def _fails(file: OnnxFile, error: OrtError) -> InvalidError:
    axes = [axis.removeprefix("?") for axis in dynamic_axes(input_specs(file.model))]
    other_way = f", or sizes for {listing(axes)} with --dim" if axes else ""
    advice = f"Pass inputs that it takes with --data{other_way}."
    return InvalidError("does_not_run", f"ONNX Runtime cannot run it: {error}.", advice=advice, file=file.path)
