"""Many inputs for one model: the user's arrays cut into batches, their photos, or made-up values."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import onnx

from onnxport._base.job import Sample
from onnxport._base.problems import Problem, UsageError
from onnxport._base.specs import DTYPES, Arrays, TensorSpec
from onnxport._formats.metadata import Metadata, read_metadata
from onnxport._formats.onnx_file import input_specs
from onnxport._formats.recording import by_name, feed_from
from onnxport._inputs.feeding import from_photo
from onnxport._inputs.made_up import Style, made_up_value
from onnxport._inputs.sizes import batch_axes, chosen_sizes
from onnxport._inputs.trials import InputHints, Plan, Trial
from onnxport._runtime.ort import OrtError

MOST_SAMPLES = 512
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".jp2")
_BATCH_SIZES = (1, 1, 2, 2)
"""Of the first batches. The rest have `_LARGEST_BATCH` rows, since dynamic quantisation depends on the batch."""
_LARGEST_BATCH = 4
_MOST_VALUES = 1 << 14
T = TypeVar("T")


@dataclass
class Samples:
    origin: Literal["data", "image", "random"]
    feeds: list[Arrays]
    """The first is the one that is timed."""
    rows: list[int]
    """How many samples each feed holds."""
    warnings: list[Problem] = field(default_factory=list)
    is_preparation_assumed: bool = False

    def require_known_preparation(self, what: str) -> None:
        """A lower precision suits only the range of values that it was made for, and judged on."""
        if self.is_preparation_assumed:
            from onnxport._inputs.presets import preset_options  # Pillow is slow to import

            message = f"the model does not say how to prepare a photo, and {what} depends on that."
            advice = "Add the way that it was trained with, or give your own --scale, --mean and --std:"
            raise UsageError("missing_preprocessing", message, advice=advice, details=preset_options())


def photo_files(given: Iterable[str]) -> list[str]:
    """Each folder becomes the photos in it and below it, in order of name."""
    files = []
    for name in given:
        found = [name]
        if os.path.isdir(name):
            paths = (path for path in Path(name).rglob("*") if path.suffix.lower() in _PHOTO_SUFFIXES)
            found = sorted(str(path) for path in paths if path.is_file() and not path.name.startswith("."))
        if not found:
            raise UsageError("no_photos", "the folder holds no photos. Name one with JPEG or PNG files.", file=name)
        files += found
    return list(dict.fromkeys(files))


def real_samples(
    specs: Sequence[TensorSpec],
    metadata: Metadata,
    data: Sequence[Sample],
    photos: Sequence[str],
    options: Mapping[str, Any],
) -> Samples:
    """`options` are those of `run` that say how a photo is prepared."""
    samples = Samples("data" if data else "image", [], [])
    axes = _batch_positions(specs)
    for sample in data:
        for feed in _batches(sample, specs, axes, is_whole=False):
            samples.feeds.append(feed)
            samples.rows.append(_rows(feed, axes))
    for photo in _spread(photos, MOST_SAMPLES):
        prepared = from_photo(photo, specs, metadata, options)
        samples.feeds.append(prepared.arrays)
        samples.rows.append(1)
        samples.is_preparation_assumed |= prepared.assumed_preset is not None
    total = sum(samples.rows) + max(0, len(photos) - MOST_SAMPLES)
    if total > MOST_SAMPLES:
        count = max(2, len(samples.feeds) * MOST_SAMPLES // sum(samples.rows))
        samples.feeds, samples.rows = _spread(samples.feeds, count), _spread(samples.rows, count)
        message = f"{sum(samples.rows):,} of the {total:,} samples were used, evenly spread, to save time."
        samples.warnings.append(Problem("samples_left_out", message))
    return samples


def every_feed(specs: Sequence[TensorSpec], data: Sequence[Sample]) -> Iterator[Arrays]:
    """All of the data. Floats come in larger batches than samples do, but a few token ids can give large results."""
    return (feed for sample in data for feed in _batches(sample, specs, _batch_positions(specs), is_whole=True))


def _spread(items: Sequence[T], count: int) -> list[T]:
    return list(items) if len(items) <= count else [items[index * len(items) // count] for index in range(count)]


def _batch_positions(specs: Sequence[TensorSpec]) -> dict[str, int]:
    """Where the inputs have their dynamic batch axis."""
    names = batch_axes(specs)
    found = {str(s.name): s.shape.index(name) for s in specs for name in names if s.shape and name in s.shape}
    for spec in (spec for spec in specs if found and spec.name not in found):  # a recurrent state has it second
        nameless = [axis for axis, dim in enumerate(spec.shape or ()) if str(dim).startswith("?")]
        found |= {str(spec.name): axis for axis in nameless[:1]}
    return found


def _rows(feed: Arrays, axes: Mapping[str, int]) -> int:
    sizes = [feed[name].shape[axis] for name, axis in axes.items()]
    sizes = sizes or [array.shape[0] for array in feed.values() if getattr(array, "ndim", 0) > 1]
    return max(1, sizes[0]) if len(set(sizes)) == 1 else 1


def _batches(
    sample: Sample, specs: Sequence[TensorSpec], axes: Mapping[str, int], *, is_whole: bool
) -> Iterator[Arrays]:
    """The arrays may hold one feed, a longer batch than the model's fixed one, or feeds along an extra first axis."""
    shapes = {str(spec.name): spec.shape for spec in specs}
    arrays = by_name(sample.arrays, list(shapes))
    stacked = {name: len(array) for name, array in arrays.items() if array.ndim - 1 == len(shapes[name] or ()) > 0}
    fixed = {
        name: shape[0]
        for name, array in arrays.items()
        if (shape := shapes[name]) and array.ndim == len(shape) and isinstance(shape[0], int)
        if 0 < shape[0] < len(array)
    }
    if len(arrays) < len(specs):
        parts: Iterable[Arrays] = [sample.arrays]
    elif len(set(stacked.values())) == 1:
        parts = (arrays | {name: arrays[name][row] for name in stacked} for row in range(min(stacked.values())))
    elif fixed:
        count = min(len(arrays[name]) // size for name, size in fixed.items())
        parts = (arrays | {n: arrays[n][i * size :][:size] for n, size in fixed.items()} for i in range(count))
    else:
        parts = _cut(feed_from(arrays, specs, sample.name), axes, is_whole)
    return (feed_from(part, specs, sample.name) for part in parts)


def _cut(feed: Arrays, axes: Mapping[str, int], is_whole: bool) -> Iterator[Arrays]:
    lengths = {feed[name].shape[axis] for name, axis in axes.items()}
    if len(lengths) != 1:
        yield feed
        return
    start, length = 0, lengths.pop()
    many = max(_LARGEST_BATCH, _MOST_VALUES * length // max(1, sum(array.size for array in feed.values())))
    small = itertools.chain(_BATCH_SIZES, itertools.repeat(_LARGEST_BATCH))
    for size in itertools.repeat(many) if is_whole and all(a.dtype.kind == "f" for a in feed.values()) else small:
        if start >= length:
            return
        rows = range(start, min(start + size, length))
        yield feed | {name: feed[name].take(rows, axis) for name, axis in axes.items()}
        start += size


def made_up_samples(model: onnx.ModelProto, dims: Mapping[str, int], run: Callable[[Arrays], object]) -> Samples:
    """Inputs of every kind that verification uses, if `run` takes them. Raises `OrtError` if it takes none."""
    specs = input_specs(model)
    sizes = chosen_sizes(specs, read_metadata(model), dims)
    single = sizes | {axis: 1 for axis in batch_axes(specs) if axis in sizes and axis not in dims}
    samples, errors, axes = Samples("random", [], []), [], _batch_positions(specs)
    for choices in _plain_feeds(model, sizes, single) if has_plain_inputs(model) else _other_feeds(model, sizes):
        for feed in choices:
            try:
                run(feed)
            except OrtError as error:
                errors.append(error)
                continue
            samples.feeds.append(feed)
            samples.rows.append(_rows(feed, axes))
            break
    if not samples.feeds:
        raise errors[0]
    return samples


def has_plain_inputs(model: onnx.ModelProto) -> bool:
    return all(spec.dtype in DTYPES for spec in input_specs(model))


def _plain_feeds(
    model: onnx.ModelProto, sizes: Mapping[str, int], single: Mapping[str, int]
) -> Iterator[Iterable[Arrays]]:
    """Each item holds the alternatives for one feed. A switch, such as `use_cache_branch`, is tried both ways."""
    plan = Plan(model, InputHints(), sizes)
    first = Trial(single, ["normal"])
    yield (feed for _, feed in plan.feeds(first, []))
    for trial in (Trial(sizes, ["unit", "ties"]), Trial(sizes, ["large", "sparse"]), replace(first, kinds=["centred"])):
        yield (feed for _, feed in plan.feeds(trial, []))
    feed = plan.feed(first)
    switches = [name for name, array in feed.items() if array.dtype == bool and array.size == 1]
    for value in (False, True) if switches else ():
        yield [feed | {name: np.full_like(feed[name], value) for name in switches}]


def _other_feeds(model: onnx.ModelProto, sizes: Mapping[str, int]) -> Iterator[Iterable[Arrays]]:
    """For a model that takes strings, sequences or optional values. Its own vocabulary makes its results vary."""
    rng, names = np.random.default_rng(0), {spec.name for spec in input_specs(model)}
    inputs = {info.name: info.type for info in model.graph.input if info.name in names}
    known = [text.decode(errors="replace") for node in model.graph.node for a in node.attribute for text in a.strings]
    words = [*known[:: len(known) // 64 + 1], *(word.swapcase() for word in known[:4])]
    for style in (Style(), *[Style(words=words)] * (16 if words else 2)):
        yield [{name: made_up_value(name, kind, sizes, rng, style) for name, kind in inputs.items()}]
