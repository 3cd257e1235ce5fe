"""The user's real inputs: `--data`, `--image`, a recording's inputs, and tensors given in Python."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxport._base.job import Job, Sample
from onnxport._base.problems import StrPath, UsageError
from onnxport._base.specs import BATCH, DTYPES, Array, Arrays, Dim, TensorSpec
from onnxport._formats.metadata import Metadata
from onnxport._formats.recording import POSITION, feed_from, read_recording
from onnxport._inputs.feeding import from_photo, preparation_of
from onnxport._inputs.sizes import sizes_in

_LONGEST_SIDE = 1024


def read_samples(data: object) -> list[Sample]:
    """A list holds several samples. Each is a file, an array or tensor, a tuple of them, or a dictionary."""
    samples = []
    for index, item in enumerate([] if data is None else data if isinstance(data, list) else [data]):
        if isinstance(item, str | os.PathLike):
            samples.append(Sample(os.fspath(item), read_recording(item).inputs, is_file=True))
        else:
            samples.append(Sample(f"data[{index}]" if isinstance(data, list) else "data", dict(_leaves(item, ""))))
    for sample in samples:
        require_values(sample.arrays, sample.name)
    return samples


def require_values(arrays: Arrays, file: StrPath) -> None:
    if not any(array.size for array in arrays.values()):
        raise UsageError("empty_data", "it holds no input values, so it can prove nothing. Save a sample.", file=file)


def _leaves(item: Any, path: str) -> Iterator[tuple[str, Array]]:
    """Nested parts get dotted names, like `batch.a` and `parts.0`. Those of an outermost tuple go by position."""
    if isinstance(item, Mapping):
        for key, part in item.items():
            yield from _leaves(part, f"{path}.{key}" if path else str(key))
    elif isinstance(item, tuple | list):
        for index, part in enumerate(item):
            yield from _leaves(part, f"{path}.{index}" if path else f"{POSITION}{index}")
    else:
        if hasattr(item, "detach"):
            item = item.detach().cpu()
            item = (item.float() if "bfloat16" in str(item.dtype) else item).numpy()
        array = np.array(getattr(item, "array", item), order="C")
        if array.dtype.name not in DTYPES:
            message = f"data holds a {type(item).__name__}. Pass arrays or tensors, alone or in a tuple or dictionary."
            raise UsageError("bad_data", message)
        yield path, array


def specs_from_data(job: Job, *, dynamic_batch: bool) -> list[TensorSpec]:
    """The inputs that the data describes. An axis whose size differs between samples is dynamic."""
    if not job.data:
        return [_photo_spec(job, dynamic_batch)] if job.images else []
    first = job.data[0].arrays
    leading = next((len(array) for array in first.values() if array.ndim > 1), None)
    names: dict[tuple[int, ...], str] = {}
    specs = []
    for name, array in first.items():
        shapes = [other.shape for sample in job.data if (other := sample.arrays.get(name, array)).ndim == array.ndim]
        shape: list[Dim] = []
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if axis == 0 and sizes[0] == leading and (dynamic_batch or len(set(sizes)) > 1):
                shape.append(BATCH)
            elif len(set(sizes)) > 1:
                shape.append(names.setdefault(sizes, f"size{len(names) + 1}"))
            else:
                shape.append(sizes[0])
        is_named = len(first) > 1 and not name.startswith((POSITION, "arr_"))
        dtype = "float32" if array.dtype == np.float64 else array.dtype.name  # NumPy's default is seldom meant
        specs.append(TensorSpec(name if is_named else None, tuple(shape), dtype))
    return specs


def _photo_spec(job: Job, dynamic_batch: bool) -> TensorSpec:
    """The size that the options crop to, or else the photo's own."""
    from onnxport._inputs.photo import open_photo  # Pillow is slow to import

    photo, free = open_photo(job.images[0]), TensorSpec(None, (1, 3, "height", "width"), "float32")
    shrink = max(1, max(photo.size) / _LONGEST_SIDE)
    height, width = (max(1, round(side / shrink)) for side in (photo.height, photo.width))
    steps = preparation_of([free], Metadata(), {"preprocess": "none", **job.photo_options}).preprocessing
    if steps and steps.size:
        height, width = steps.size
    return TensorSpec(None, (BATCH if dynamic_batch else 1, 3, height, width), "float32")


def real_feeds(job: Job, specs: Sequence[TensorSpec], metadata: Metadata) -> dict[str, Arrays]:
    """Each sample and photo as a feed for these inputs, under the name of its file."""
    feeds = {sample.name: feed_from(sample.arrays, specs, sample.name, metadata.states) for sample in job.data}
    for image in job.images:
        feed = from_photo(image, specs, metadata, job.photo_options)
        feeds[image] = feed.arrays
    return feeds


def sizes_of_data(job: Job, specs: Sequence[TensorSpec], states: Collection[str] = ()) -> dict[str, int]:
    """The sizes of the user's first sample. The batch is left out, and so is a size of 1, which hides too much."""
    if not job.data:
        return {}
    found = sizes_in(feed_from(job.data[0].arrays, specs, job.data[0].name, states), specs)
    return {axis: size for axis, size in found.items() if size > 1 and axis != BATCH}
