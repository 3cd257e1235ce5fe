"""All of the user's samples for one model, made a batch at a time, so that any number of them fits in memory."""

from __future__ import annotations

import bisect
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnxport._base.job import Sample
from onnxport._base.problems import Problem, Progress, UsageError, add_new, counted, no_progress
from onnxport._base.specs import Arrays, TensorSpec
from onnxport._formats.metadata import Metadata
from onnxport._inputs.data import UserSamples
from onnxport._inputs.feeding import from_photo, preparation_of
from onnxport._inputs.matching import feed_from, fitted, for_inputs, unused_arrays
from onnxport._inputs.sizes import batch_positions, rows_in

_FIRST_SIZES, _USUAL_SIZE, _USUAL_BATCHES = (1, 1, 2, 2), 4, 127
"""The first batches are small and vary, since the result of dynamic quantisation depends on the batch."""
_MOST_VALUES = 1 << 14
"""In a later batch of floats. Token ids stay at the usual size, since a few of them can give large results."""


@dataclass(frozen=True)
class Batch:
    feed: Arrays
    rows: int
    """How many samples the feed holds."""
    indices: range = range(0)
    """Their places in the data set. There are fewer where copies fill up a fixed batch."""


@dataclass(frozen=True)
class _Part:
    """The samples of one file of arrays, or all the photos."""

    count: int
    feed: Callable[[int, int], Arrays]
    """From the first sample's place and the number of samples."""
    name: Callable[[int], str]
    step: int | None = None
    """The only number of samples that a feed can hold, if there is one."""
    most: int = _USUAL_SIZE


class Dataset:
    """`options` are those of `run` that say how a photo is prepared. `warnings` gets what is left out."""

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        metadata: Metadata,
        given: UserSamples,
        options: Mapping[str, Any],
        warnings: list[Problem],
    ) -> None:
        self.origin: Literal["data", "image"] = "data" if given.data else "image"
        self.label = "your data" if given.data else "your photos"
        self.files = [sample.file for sample in given.data]
        self.truth, photos = given.truth, given.photos
        self._parts = [_rows_of(sample, specs, metadata) for sample in given.data]
        add_new(warnings, unused_arrays(given.data, specs))
        self._is_preparation_assumed = False
        if photos:
            preparation = preparation_of(specs, metadata, options)
            self._is_preparation_assumed = preparation.assumed_preset is not None

            def feed(index: int, _: int) -> Arrays:
                return from_photo(photos[index], specs, metadata, preparation)

            self._parts.append(_Part(len(photos), feed, photos.__getitem__, step=1))
        *self._starts, self.total = itertools.accumulate((part.count for part in self._parts), initial=0)
        if self.truth and self.truth.count != self.total:
            message = f"--truth has {self.truth.count:,} entries, but the data has {counted(self.total, 'sample')}."
            raise UsageError("bad_truth", message, advice="Give one class for each sample.")
        if self.truth:
            self.require_known_preparation("its accuracy")

    def require_known_preparation(self, what: str) -> None:
        if self._is_preparation_assumed:
            from onnxport._inputs.presets import preset_options  # Pillow is slow to import

            message = f"the model does not say how to prepare a photo, and {what} depends on that."
            advice = "Add the way that it was trained with, or give your own --scale, --mean and --std:"
            raise UsageError("missing_preprocessing", message, advice=advice, details=preset_options())

    def name(self, index: int) -> str:
        """A photo's file, or a file of arrays with the row."""
        part, start = self._part_of(index)
        return part.name(index - start)

    def _part_of(self, index: int) -> tuple[_Part, int]:
        position = bisect.bisect_right(self._starts, index) - 1
        return self._parts[position], self._starts[position]

    def batch(self, index: int, size: int) -> Batch:
        """The batch that holds this sample. It has up to `size` samples, unless the model's batch is fixed."""
        part, start = self._part_of(index)
        first = index - start - (index - start) % (part.step or 1)
        count = min(part.step or size, part.count - first)
        rows = part.step or count
        return Batch(part.feed(first, rows), rows, range(start + first, start + first + count))

    def batches(self, progress: Progress = no_progress, stage: str = "Running") -> Iterator[Batch]:
        told, then = 0, time.monotonic()
        for part, start in zip(self._parts, self._starts, strict=True):
            sizes = itertools.chain(_FIRST_SIZES, [_USUAL_SIZE] * _USUAL_BATCHES, itertools.repeat(part.most))
            index = start
            while index < start + part.count:
                if index >= told + 100 and (index >= told + self.total / 20 or time.monotonic() > then + 10):
                    told, then = index, time.monotonic()
                    progress(f"{stage}: {index:,} of {self.total:,} samples")
                yield (batch := self.batch(index, next(sizes)))
                index = batch.indices.stop

    def spread(self, most: int) -> list[Batch]:
        """About this many samples, evenly spread, or all if there are no more."""
        if self.total <= most:
            return list(self.batches())
        batches, taken, index = [], 0, 0
        for size in itertools.chain(_FIRST_SIZES, itertools.repeat(_USUAL_SIZE)):
            if index >= self.total:
                break
            batches.append(batch := self.batch(index, min(size, most - taken)))
            taken += len(batch.indices)
            index = max(batch.indices.stop, taken * self.total // most if taken < most or batches[1:] else 0)
        return batches


def _rows_of(sample: Sample, specs: Sequence[TensorSpec], metadata: Metadata) -> _Part:
    """The arrays may hold one feed, a longer batch than the model's fixed one, or feeds along an extra first axis."""
    given = [spec for spec in specs if spec.name not in metadata.states or spec.name in sample.arrays]
    shapes, arrays = {str(spec.name): spec.shape for spec in given}, for_inputs(sample.arrays, given)
    axes = {name: axis for name, axis in batch_positions(specs).items() if name in arrays}
    stacked = {name: len(array) for name, array in arrays.items() if array.ndim - 1 == len(shapes[name] or ()) > 0}
    fixed = {
        name: shape[0]
        for name, array in arrays.items()
        if (shape := shapes[name]) and array.ndim == len(shape) and isinstance(shape[0], int)
        if 0 < shape[0] < len(array)
    }

    def part(count: int, cut: Callable[[int, int], Arrays], step: int | None, most: int = _USUAL_SIZE) -> _Part:
        def feed(start: int, size: int) -> Arrays:
            return feed_from(arrays | cut(start, size), specs, sample.name, metadata.states)

        return _Part(count, feed, lambda index: f"{sample.name}[{index}]", step, most)

    if len(arrays) == len(given) and len(set(stacked.values())) == 1:
        step = rows_in(fitted(arrays | {name: arrays[name][0] for name in stacked}, given, sample.name), axes)
        return part(min(stacked.values()) * step, lambda i, _: {n: arrays[n][i // step] for n in stacked}, step)
    if len(arrays) == len(given) and fixed:
        step = min(fixed.values())

        def filled(start: int, _: int) -> Arrays:
            firsts = {name: start // step * size for name, size in fixed.items()}
            return {n: arrays[n].take(range(first, first + fixed[n]), 0, mode="wrap") for n, first in firsts.items()}

        return part(min(len(arrays[name]) * step // size for name, size in fixed.items()), filled, step)
    fitted(sample.arrays, given, sample.name)
    if len({arrays[name].shape[axis] for name, axis in axes.items()}) != 1:
        return part(step := rows_in(arrays, axes), lambda *_: {}, step)
    count = rows_in(arrays, axes)
    most = _MOST_VALUES * count // max(1, sum(array.size for array in arrays.values()))

    def cut(start: int, size: int) -> Arrays:
        return {name: arrays[name][(*[np.s_[:]] * axis, np.s_[start : start + size])] for name, axis in axes.items()}

    is_floats = all("float" in str(spec.dtype) for spec in given)
    return part(count, cut, None, max(_USUAL_SIZE, most * is_floats))
