"""Caffe's mean images: `mean.binaryproto`, or the `.npy` file that pycaffe makes of it."""

from __future__ import annotations

import base64
import io

import numpy as np

from onnxport._base.problems import InvalidError, StrPath, UsageError
from onnxport._base.specs import Array
from onnxport._formats import wire
from onnxport._formats.arrays import is_numeric, read_arrays
from onnxport._formats.sniff import head, map_file


def read_mean_image(path: StrPath) -> Array:
    """The image as (channels, height, width), in the model's order of channels."""
    image = read_arrays(path)[""] if head(path).startswith(np.lib.format.MAGIC_PREFIX) else _read_blob(path)
    image = image if image is not None and is_numeric(image) else np.zeros(0)
    image = image[0] if image.ndim == 4 and len(image) == 1 else image
    if image.ndim != 3 or len(image) not in (1, 3) or not image.size or not np.isfinite(image).all():
        cause = "this is not a mean image of one or three channels."
        raise InvalidError("bad_mean", cause, advice="Pass Caffe's mean.binaryproto, or numbers.", file=path)
    return np.array(image, np.float32)


def _read_blob(path: StrPath) -> Array:
    """A BlobProto has four sizes in fields 1 to 4 or a shape in field 7, and floats in field 5 or doubles in 8."""
    with wire.parsing(path, "a Caffe mean file"):
        fields = list(wire.fields(map_file(path)))
        shape = [size for field in fields if field.number == 7 for dims in field.fields() for size in dims.integers()]
        shape = shape or [field.integer() for field in fields if field.number <= 4]
        parts = [field.array("<f4" if field.number == 5 else "<f8") for field in fields if field.number in (5, 8)]
    values = np.concatenate([np.zeros(0), *parts])
    fits = 0 < len(shape) <= 4 and min(shape) > 0 and values.size == np.prod(shape, dtype=object)
    return values.reshape(shape) if fits else np.zeros(0)


def as_text(image: Array) -> str:
    """For the metadata: a `.npy` file in Base64."""
    np.save(buffer := io.BytesIO(), image.astype("<f4"))
    return base64.b64encode(buffer.getvalue()).decode()


def from_text(text: str) -> Array:
    try:
        image = np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False).astype(np.float32)
    except (ValueError, EOFError, MemoryError, AttributeError):
        image = np.zeros(0)
    if image.ndim != 3 or len(image) not in (1, 3) or not image.size:
        raise UsageError("bad_preprocessing", "the mean image in the metadata is damaged.", advice="Pass --mean.")
    return np.asarray(image)
