"""Running a model in ONNX Runtime on made-up inputs of chosen sizes, and remembering what came of each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._base.problems import InvalidError, listing
from onnxport._base.specs import Arrays, dynamic_axes, example_sizes
from onnxport._check.blame import Blame, Failure
from onnxport._check.input_needs import channel_sizes
from onnxport._check.nodes import Visit
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._inputs.made_up import Style, made_up_value
from onnxport._inputs.sizes import batch_axes, batch_positions
from onnxport._runtime.ort import OrtError, Session

Sizes = Mapping[str, int]
_TOO_LARGE = "the input would be too large"


@dataclass(frozen=True)
class Attempt:
    sizes: Sizes
    shapes: Mapping[str, tuple[int, ...]]
    """The shapes of the outputs that are tensors."""
    nan: Sequence[str] = ()
    error: str | None = None
    out_of_memory: bool = False
    whole_number: int = 1


class Attempts:
    """`start` has the first size of each dynamic axis. `others` are those that are neither `batch` nor channels."""

    def __init__(self, file: OnnxFile, session: Session, visits: Sequence[Visit], dims: Sizes) -> None:
        model, self._session, self._blame = file.model, session, Blame(file, visits)
        specs = input_specs(model)
        names = {spec.name for spec in specs}
        self._inputs = {info.name: info.type for info in model.graph.input if info.name in names}
        channels = channel_sizes(specs, visits)
        self.batch = batch_axes(specs)
        positions = batch_positions(specs)
        self.state_axes = [str(s.shape[positions[str(s.name)]]) for s in specs if s.shape and s.name in positions]
        """The axis of each input that is likeliest to be its batch."""
        axes = dynamic_axes(specs)
        self.others = [axis for axis in axes if axis not in self.batch and axis not in channels]
        chosen = {**dict.fromkeys(self.batch, 2), **channels, **read_metadata(model).sizes, **dims}
        sizes = example_sizes(specs, chosen)
        self.start = {axis: sizes[axis] for axis in axes}
        self._attempts: dict[tuple[int, ...], Attempt] = {}

    @property
    def all(self) -> list[Attempt]:
        return list(self._attempts.values())

    @property
    def successes(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.error is None]

    def at(self, sizes: Sizes) -> Attempt:
        key = tuple(sizes[axis] for axis in self.start)
        if key not in self._attempts:
            attempt = self._attempt(sizes, whole_number=1)
            if re.search("(?i)out of (data )?(bounds|range)", attempt.error or ""):  # index 1 misses a one-row table
                attempt = self._attempt(sizes, whole_number=0)
            self._attempts[key] = attempt
        return self._attempts[key]

    def _feed(self, sizes: Sizes, whole_number: int) -> Arrays:
        """Floats are positive, which suits logarithms and scales."""
        style = Style(["unit"], integer=whole_number)
        return {
            name: made_up_value(name, kind, sizes, np.random.default_rng(0), style)
            for name, kind in self._inputs.items()
        }

    def _attempt(self, sizes: Sizes, whole_number: int) -> Attempt:
        try:
            outputs = self._session.run(self._feed(sizes, whole_number))
        except InvalidError:
            if not self._attempts:
                raise
            return Attempt(sizes, {}, error=_TOO_LARGE)
        except OrtError as error:
            if "No corresponding Numpy type" in str(error):  # it ran, but NumPy cannot hold an output
                return Attempt(sizes, {})
            return Attempt(sizes, {}, error=str(error), out_of_memory=error.out_of_memory, whole_number=whole_number)
        arrays = {name: array for name, array in outputs.items() if isinstance(array, np.ndarray)}
        nan = [name for name, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()]
        return Attempt(sizes, {name: array.shape for name, array in arrays.items()}, nan)

    def first_working(self, candidates: Iterable[Sizes]) -> Sizes | None:
        return next((sizes for sizes in candidates if self.at(sizes).error is None), None)

    def located(self, attempt: Attempt) -> Failure:
        if attempt.error == _TOO_LARGE or attempt.out_of_memory:
            return Failure(str(attempt.error))
        return self._blame.locate(self._feed(attempt.sizes, attempt.whole_number), str(attempt.error))

    def given(self, failure: Failure, sizes: Sizes) -> Visit | None:
        try:
            return self._blame.given(failure, self._feed(sizes, 0))
        except InvalidError:  # the input would be too large
            return None


def resized(sizes: Sizes, axes: Iterable[str], size: int) -> Sizes:
    return {**sizes, **dict.fromkeys(axes, size)}


def doubled(sizes: Sizes, axes: Iterable[str]) -> Sizes:
    return {**sizes, **{axis: 2 * sizes[axis] for axis in axes}}


def names_of(axes: Iterable[str]) -> str:
    return listing((repr(axis.removeprefix("?")) for axis in axes), 3)


def shown(sizes: Sizes, axes: Iterable[str]) -> str:
    return listing((f"{axis.removeprefix('?')}={sizes[axis]}" for axis in axes), 4)
