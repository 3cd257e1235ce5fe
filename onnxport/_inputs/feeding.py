"""A model's inputs from a photo, from recorded arrays or from random numbers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

import numpy as np

from onnxport._base.job import Sample
from onnxport._base.options import PHOTO_OPTIONS
from onnxport._base.problems import Problem, StrPath, UsageError, add_new, did_you_mean, listing
from onnxport._base.specs import DTYPES, Array, Arrays, TensorSpec
from onnxport._formats.mean_image import as_text, from_text, read_mean_image
from onnxport._formats.metadata import Metadata, Preprocessing, read_metadata
from onnxport._formats.onnx_file import OnnxFile, data_locations, input_specs
from onnxport._formats.recording import read_recording
from onnxport._inputs.labels import labels_from
from onnxport._inputs.made_up import made_up_feed
from onnxport._inputs.matching import feed_from, unused_arrays, with_zeros
from onnxport._inputs.own_scaling import own_readings, with_own_scaling
from onnxport._inputs.photo_files import Photo, Photos, as_list, photos_given
from onnxport._inputs.sizes import chosen_sizes

_PIXEL_MASK = "pixel_mask"
"""DETR's second input, which is 1 wherever the photo is not padding."""


class InputOptions(TypedDict, total=False):
    """The keywords that say what to feed a model. They are the options of `onnxport run`; None means not given."""

    image: Photos | None
    data: StrPath | None
    dims: Mapping[str, int] | None
    labels: StrPath | Sequence[str] | None
    preprocess: str | None
    size: int | str | Sequence[int] | None
    resize: int | str | Sequence[int] | None
    interpolation: str | None
    channels: str | None
    scale: float | str | None
    mean: float | StrPath | Sequence[float] | None
    std: float | str | Sequence[float] | None


@dataclass(kw_only=True)
class Feed:
    origin: Literal["image", "data", "random"]
    arrays: Arrays
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    mean_image: Array | None = None
    """What is subtracted in place of the mean in `preprocessing`, which is only that of each of its channels."""
    assumed_preset: str | None = None
    """Set if nothing says how to prepare the photo. Such a feed serves to compare and to time, but gives no answer."""
    warnings: list[Problem] = field(default_factory=list)


def load_feed(file: OnnxFile, options: InputOptions) -> Feed:
    """With neither a photo nor data, the inputs are seeded random numbers."""
    check_input_options(options)
    metadata, specs = read_metadata(file.model), input_specs(file.model)
    for spec in specs:
        if spec.dtype not in DTYPES:
            message = f"the input {spec.name!r} is not a tensor of plain numbers, so it cannot be fed. Try `check`."
            raise UsageError("unsupported_input", message, file=file.path)
    if photos := as_list(options.get("image")):
        if photos[1:] or (isinstance(photos[0], str | os.PathLike) and os.path.isdir(photos[0])):
            raise UsageError("bad_option", "this runs on one photo. Give --image once, and name a file.")
        feed = preparation_of(specs, metadata, with_own_scaling(file, options))
        feed.arrays = from_photo(photos[0], specs, metadata, feed)
        if len(readings := own_readings(file, options)) == 1:
            message = f"the graph normalises the pixels itself, so the photo was prepared with {as_flags(readings[0])}."
            feed.warnings.append(Problem("preprocessing_from_graph", message))
    elif (data := options.get("data")) is not None:
        recording, name = read_recording(data), os.fspath(data)
        specs = input_specs(file.model, arrays := recording.runs[0].inputs)
        feed = Feed(origin="data", arrays=feed_from(arrays, specs, data, metadata.states))
        feed.warnings = unused_arrays([Sample(name, arrays, name, recording.others)], specs)
        if recording.runs[1:]:
            feed.warnings.append(
                Problem("first_run", f"only the first of its {len(recording.runs)} runs was used.", name)
            )
    else:
        feed = Feed(origin="random", arrays=_made_up(specs, metadata, options.get("dims") or {}))
    feed.labels = labels_from(options.get("labels")) or metadata.labels
    return feed


def files_read(file: OnnxFile, options: InputOptions) -> list[StrPath]:
    """The model, its data files and the user's inputs. No output may replace them."""
    return [file.path, *(file.folder / location for location in data_locations(file.model)), *inputs_read(options)]


def inputs_read(options: InputOptions) -> list[StrPath]:
    given = [*photos_given(options.get("image"), []), options.get("data"), options.get("labels"), options.get("mean")]
    return [path for path in given if isinstance(path, str | os.PathLike)]


def as_flags(options: Mapping[str, str]) -> str:
    return " ".join(f"--{key} {value}" for key, value in options.items())


def check_input_options(options: Mapping[str, object]) -> None:
    known = InputOptions.__annotations__
    if unknown := sorted(options.keys() - known):
        raise UsageError("bad_option", f"there is no option {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
    given = {key for key, value in options.items() if value is not None and not (key == "dims" and not value)}
    if options.get("image") in ([], ()):
        raise UsageError("bad_option", "the list of photos is empty. Pass at least one, or leave out `image`.")
    if {"image", "data"} <= given:
        raise UsageError("bad_option", "--image and --data both give the input. Leave out one of them.")
    if "dims" in given and given & {"image", "data"}:
        raise UsageError("bad_option", "sizes of axes apply to random input only. Leave them out.")
    if "image" not in given and (idle := [f"--{key}" for key in PHOTO_OPTIONS if key in given]):
        raise UsageError("bad_option", f"{idle[0]} applies to a photo. Add --image PHOTO, or leave it out.")


def _made_up(specs: Sequence[TensorSpec], metadata: Metadata, dims: Mapping[str, int]) -> Arrays:
    arrays = made_up_feed(specs, chosen_sizes(specs, metadata, dims), np.random.default_rng(0))
    return {name: np.ones_like(array) if name == "attention_mask" else array for name, array in arrays.items()}


def preparation_of(specs: Sequence[TensorSpec], metadata: Metadata, options: Mapping[str, Any]) -> Feed:
    """A feed with no arrays yet, which says how a photo is prepared for this model."""
    from onnxport._inputs import photo, presets  # Pillow is slow to import

    spec, feed = photo_input(specs, metadata), Feed(origin="image", arrays={})
    overrides = {key: value for key, value in options.items() if key in presets.OVERRIDES and value is not None}
    if "bgr" in str(spec.name).lower():
        overrides.setdefault("channels", "BGR")
    if isinstance(mean := options.get("mean"), str | os.PathLike) and _names_a_file(mean):
        feed.mean_image = read_mean_image(mean)
    elif metadata.mean_image and mean is None and options.get("preprocess") is None:
        feed.mean_image = from_text(metadata.mean_image)
    if (mean_image := feed.mean_image) is not None:
        overrides["mean"] = mean_image.mean(axis=(1, 2), dtype=np.float64).tolist()
    if (name := options.get("preprocess")) is not None:
        base = presets.preset(name)
    elif metadata.preprocessing:
        base = metadata.preprocessing
    elif mean_image is not None:
        base = presets.preset("caffe")
    elif overrides.keys() & {"scale", "mean", "std"} or "int" in str(spec.dtype):  # integers hold plain pixels
        base = presets.preset("none")
    else:
        feed.assumed_preset = presets.usual_preset(metadata)
        base = presets.preset(feed.assumed_preset)
    feed.preprocessing = presets.adapt(base, photo.layout_of(spec), overrides)
    return feed


def with_preparation(
    metadata: Metadata, specs: Sequence[TensorSpec], options: Mapping[str, Any], warnings: list[Problem]
) -> Metadata:
    """The metadata with the options for photos. `--size` alone leaves the rest to a guess, which is not stored."""
    if not options:
        return metadata
    found = preparation_of(specs, metadata, options)
    if found.assumed_preset:
        message = "the preparation of photos was not stored, since nothing says how their pixels are scaled."
        advice = "Add --preprocess, or --scale, --mean and --std."
        add_new(warnings, [Problem("preprocessing_assumed", f"{message} {advice}")])
        return metadata
    if found.preprocessing:
        from onnxport._inputs.photo import require_castable  # Pillow is slow to import

        require_castable(found.preprocessing, str(photo_input(specs, metadata).dtype))
    mean_image = None if found.mean_image is None else as_text(found.mean_image)
    return replace(metadata, preprocessing=found.preprocessing, mean_image=mean_image)


def photo_input(specs: Sequence[TensorSpec], metadata: Metadata) -> TensorSpec:
    found = [spec for spec in specs if not is_image_info(spec) and spec.name not in (*metadata.states, _PIXEL_MASK)]
    if len(found) != 1:
        names = listing(str(spec.name) for spec in specs) or "none"
        raise UsageError("not_an_image_model", f"a photo fills one input, but the inputs are {names}. Use --data.")
    return found[0]


def from_photo(image: Photo, specs: Sequence[TensorSpec], metadata: Metadata, preparation: Feed) -> Arrays:
    from onnxport._inputs import photo, photo_reading  # Pillow is slow to import

    target, steps, opened = photo_input(specs, metadata), preparation.preprocessing, photo_reading.open_photo(image)
    assert steps
    pixels = photo.to_input(opened, steps, photo.layout_of(target), str(target.dtype), preparation.mean_image)
    arrays, place = {str(target.name): pixels}, photo.placement(opened, steps)
    info = [*place.size[::-1], *[place.resized[1] / opened.height] * 4]
    for spec in filter(is_image_info, specs):
        shape = [size if isinstance(size, int) else 1 for size in spec.shape or ()]
        arrays[str(spec.name)] = np.full(shape, info[: shape[-1]], spec.dtype)
    for spec in (spec for spec in specs if spec.name == _PIXEL_MASK):
        fitting = zip(spec.shape or "???", (len(pixels), *place.size[::-1]), strict=False)
        arrays[_PIXEL_MASK] = np.ones([dim if isinstance(dim, int) else size for dim, size in fitting], spec.dtype)
    return with_zeros(arrays, specs)


def _names_a_file(mean: StrPath) -> bool:
    return os.path.exists(mean) or os.fspath(mean).endswith((".binaryproto", ".npy"))


def is_image_info(spec: TensorSpec) -> bool:
    """Faster R-CNN takes the height, width and scale of its image as a second input."""
    return "info" in str(spec.name).lower() and bool(spec.shape) and (spec.shape or ())[-1] in range(2, 7)
