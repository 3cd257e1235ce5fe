"""The user's real inputs: `--data`, `--image`, a recording's inputs, and tensors given in Python."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxport._base.job import Job, Sample
from onnxport._base.problems import Problem, StrPath, UsageError, did_you_mean, listing
from onnxport._base.specs import BATCH, DTYPES, Array, Arrays, TensorSpec
from onnxport._formats.arrays import POSITION, leaves
from onnxport._formats.metadata import Metadata
from onnxport._formats.recording import Recording, read_recording
from onnxport._inputs.axes import shapes_of
from onnxport._inputs.feeding import InputOptions, check_input_options, from_photo, preparation_of
from onnxport._inputs.matching import feed_from
from onnxport._inputs.photo_files import PillowImage, as_list, photo_files
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.truth import FOLDERS, Truth, truth_of_data, truth_of_photos

_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class UserSamples:
    """Everything that `--data`, `--image` and `--truth` give."""

    data: Sequence[Sample] = ()
    photos: Sequence[str] = ()
    truth: Truth | None = None

    def __bool__(self) -> bool:
        return bool(self.data or self.photos)

    @property
    def files(self) -> list[str]:
        named = [*(sample.file for sample in self.data), *self.photos, self.truth and self.truth.file]
        return [file for file in named if file]


def user_samples(
    data: Sequence[Sample], images: Sequence[str], truth: str | None, max_drop: float | None, warnings: list[Problem]
) -> UserSamples:
    if max_drop is not None and (truth is None or not 0 <= max_drop <= 1):
        raise UsageError("bad_option", "--max-accuracy-drop needs --truth, and takes a share from 0 to 1, like 0.02.")
    if truth is None:
        return UserSamples(data, photo_files(images, warnings))
    if bool(data) == bool(images) or (images and truth != FOLDERS):
        message = "--truth needs either --image FOLDER and the word folders, or --data FILE and the name of an array."
        raise UsageError("bad_option", message)
    if data:
        found, data = truth_of_data(truth, data, max_drop)
        return UserSamples(data, (), found)
    photos = photo_files(images, warnings)
    return UserSamples((), photos, truth_of_photos(images, photos, max_drop))


def samples_in(options: InputOptions, truth: str | None, drop: float | None, warnings: list[Problem]) -> UserSamples:
    """Those that the options of `run` and `compare` name."""
    check_input_options(options)
    photos = as_list(options.get("image"))
    images = [os.fspath(photo) for photo in photos if not isinstance(photo, PillowImage)]
    if len(images) < len(photos):
        raise UsageError("bad_argument", "here `image` takes files or folders. Save the PIL image, and pass its path.")
    return user_samples(read_samples(options.get("data")), images, truth, drop, warnings)


def read_samples(data: object) -> list[Sample]:
    """A list holds several samples. Each is a file, an array or tensor, a tuple of them, or a dictionary."""
    samples = []
    for index, item in enumerate([] if data is None else data if isinstance(data, list) else [data]):
        if isinstance(item, str | os.PathLike):
            samples += samples_of(read_recording(item), item)
        else:
            arrays = {name: _as_array(part) for name, part in leaves(item)}
            samples.append(_with_values(Sample(f"data[{index}]" if isinstance(data, list) else "data", arrays)))
    return samples


def samples_of(recording: Recording, path: StrPath) -> list[Sample]:
    """The inputs of each run."""
    file = os.fspath(path)
    first = _with_values(Sample(file, recording.runs[0].inputs, file, recording.others))
    return [first, *(Sample(f"{file}, run {n}", run.inputs, file) for n, run in enumerate(recording.runs[1:], 2))]


def _with_values(sample: Sample) -> Sample:
    if not any(array.size for array in sample.arrays.values()):
        rest = f", only text or Python objects in {listing(name or 'one array' for name in sample.others)}"
        message = f"it holds no input values{rest * bool(sample.others)}. Save a sample as arrays of numbers."
        raise UsageError("empty_data", message, file=sample.name)
    return sample


def _as_array(item: Any) -> Array:
    if hasattr(item, "detach"):
        item = item.detach().cpu()
        item = (item.float() if "bfloat16" in str(item.dtype) else item).numpy()
    array = np.array(getattr(item, "array", item), order="C")
    if array.dtype.name not in DTYPES:
        message = f"data holds a {type(item).__name__}. Pass arrays or tensors, alone or in a tuple or dictionary."
        raise UsageError("bad_data", message)
    return array


def first_rows(samples: Sequence[Sample], inputs: Sequence[TensorSpec]) -> list[Sample]:
    """Of each file of labelled samples, one batch: as many as `--input` fixes it at, or else one."""
    count = next((spec.shape[0] for spec in inputs if spec.shape and isinstance(spec.shape[0], int)), 1)

    def cut(arrays: Arrays) -> Arrays:
        rows = max((len(array) for array in arrays.values() if array.ndim), default=0)
        return {name: array[:count] if array.shape[:1] == (rows,) else array for name, array in arrays.items()}

    return [replace(sample, arrays=cut(sample.arrays)) for sample in samples]


def only_inputs(job: Job, names: Sequence[str], least: int) -> Job:
    """The job without those arrays of its data that cannot be for inputs of these names, such as the true classes.

    The model needs at least `least` arrays. One whose name is nearly an input's stays, so that the slip is reported.
    """
    arrays = job.data[0].arrays if job.data else {}
    kept = [name for name in arrays if name.partition(".")[0] in names or name in names]
    if kept:
        kept += [name for name in arrays if did_you_mean(name, set(names) - set(kept))]
    elif len(arrays) > len(names) or not all(name.startswith((POSITION, "arr_")) for name in arrays):
        kept = [name for name, array in arrays.items() if array.ndim > 1]
        kept = kept if len(kept) == 1 else []
    if len(kept) < max(1, least) or len(kept) == len(arrays):
        return job
    return replace(job, data=[replace(s, arrays={n: a for n, a in s.arrays.items() if n in kept}) for s in job.data])


def specs_from_data(job: Job, *, dynamic_batch: bool) -> list[TensorSpec]:
    """The inputs that the data describes. An axis whose size differs between samples is dynamic."""
    if not job.data:
        return [_photo_spec(job, dynamic_batch)] if job.images else []
    first, specs = job.data[0].arrays, []
    shapes = shapes_of([sample.arrays for sample in job.data], dynamic_batch=dynamic_batch)
    for name, array in first.items():
        is_named = len(first) > 1 and not name.startswith((POSITION, "arr_"))
        dtype = "float32" if array.dtype == np.float64 else array.dtype.name  # NumPy's default is seldom meant
        specs.append(TensorSpec(name if is_named else None, shapes[name], dtype))
    return specs


def _photo_spec(job: Job, dynamic_batch: bool) -> TensorSpec:
    """The size that the options crop to, or else the photo's own."""
    from onnxport._inputs.photo_reading import open_photo  # Pillow is slow to import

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
        feeds[image] = from_photo(image, specs, metadata, preparation_of(specs, metadata, job.photo_options))
    return feeds


def sizes_of_data(job: Job, specs: Sequence[TensorSpec], states: Collection[str] = ()) -> dict[str, int]:
    """The sizes of the user's first sample. The batch is left out, and so is a size of 1, which hides too much."""
    if not job.data:
        return {}
    found = sizes_in(feed_from(job.data[0].arrays, specs, job.data[0].name, states), specs)
    return {axis: size for axis, size in found.items() if size > 1 and axis != BATCH}
