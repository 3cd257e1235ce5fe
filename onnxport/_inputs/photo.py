"""From a photo to a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from onnxport._base.dims import Dim
from onnxport._base.limits import require_size
from onnxport._base.problems import UsageError
from onnxport._base.specs import Array, TensorSpec
from onnxport._formats.metadata import Preprocessing


@dataclass(frozen=True)
class Layout:
    """Where a photo goes in an input."""

    leading: tuple[int, ...]
    """The batch axes. Where one is fixed above 1, the photo is repeated."""
    channels: int
    """1, 3, or 4 for pixels that end with an opaque alpha."""
    channel_axis: int | None
    """-3, -1, or None for a grey input with no such axis."""
    height: int | None
    width: int | None


def layout_of(spec: TensorSpec) -> Layout:
    shape = spec.shape if spec.shape is not None else ("?", 3, "?", "?")

    def fixed(dim: Dim) -> int | None:
        return dim if isinstance(dim, int) else None

    def layout(leading: Sequence[Dim], channels: Dim, axis: int | None, height: Dim, width: Dim) -> Layout:
        batch = tuple(fixed(dim) or 1 for dim in leading)
        return Layout(batch, fixed(channels) or 3, axis, fixed(height), fixed(width))

    if len(shape) >= 3 and 0 not in shape and spec.dtype not in (None, "object", "bool"):
        *leading, first, second, third = shape
        if first in (1, 3):
            return layout(leading, first, -3, second, third)
        if third in (1, 3) or (third == 4 and leading and spec.dtype == "uint8"):
            return layout(leading, third, -1, first, second)
        if not leading:
            return layout([first], 1, None, second, third)
        if isinstance(first, str) and isinstance(second, str) == isinstance(third, str):
            return layout(leading, first, -3, second, third)
    message = f"the input {spec} is not a grey or colour image. Pass its arrays with --data."
    raise UsageError("not_an_image_model", message)


def to_input(
    photo: Image.Image, steps: Preprocessing, layout: Layout, dtype: str, mean_image: Array | None = None
) -> Array:
    """A `mean_image`, with its channels first, stands in for the mean of `steps`."""
    photo = _resize_and_crop(photo if layout.channels > 1 else photo.convert("L"), steps)
    pixels = np.atleast_3d(np.asarray(photo, np.float32))
    if steps.channels == "BGR":
        pixels = pixels[..., ::-1]
    mean, std = (np.array(values, np.float32) for values in (steps.mean, steps.std))
    if layout.channels == 1:
        mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
    if mean_image is not None:
        mean = fitted_mean(mean_image, steps, layout, photo.size)
    values = _cast((pixels * np.float32(steps.scale) - mean) / std, dtype)
    if layout.channels == 4:
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    values = values[..., 0] if layout.channel_axis is None else np.moveaxis(values, -1, layout.channel_axis)
    shape = (*layout.leading, *values.shape)
    require_size(shape, "the input")
    return np.ascontiguousarray(np.broadcast_to(values, shape))


def fitted_mean(mean_image: Array, steps: Preprocessing, layout: Layout, size: Sequence[int]) -> Array:
    """The mean image, resized and cropped as a photo is, with its channels last. `size` is (width, height)."""
    steps = replace(steps, size=size[::-1])
    planes = [np.asarray(_resize_and_crop(Image.fromarray(plane), steps)) for plane in mean_image]
    return np.stack(planes, -1) if layout.channels > 1 else np.asarray(np.mean(planes, axis=0)[..., None])


@dataclass(frozen=True)
class Placement:
    """The size to which a photo is resized, and the crop of that which the model sees. Each pair is (x, y)."""

    resized: tuple[int, int]
    corner: tuple[int, int]
    size: tuple[int, int]


def placement(photo: Image.Image, steps: Preprocessing) -> Placement:
    """Sizes and offsets are rounded as torchvision rounds them."""
    height, width = steps.size or (photo.height, photo.width)
    resize = steps.resize or (height, width)
    if len(resize) == 1:
        shorter = min(photo.size)
        resize = (resize[0] * photo.height // shorter, resize[0] * photo.width // shorter)
    tall, wide = max(resize[0], height), max(resize[1], width)
    require_size((tall, wide), "the resized photo")
    return Placement((wide, tall), (round((wide - width) / 2), round((tall - height) / 2)), (width, height))


def seen_region(photo: Image.Image, steps: Preprocessing) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the part of the photo that the model sees."""
    place = placement(photo, steps)
    (left, top), (width, height) = place.corner, place.size
    across, down = photo.width / place.resized[0], photo.height / place.resized[1]
    return left * across, top * down, (left + width) * across, (top + height) * down


def _resize_and_crop(photo: Image.Image, steps: Preprocessing) -> Image.Image:
    place = placement(photo, steps)
    (left, top), (width, height) = place.corner, place.size
    resized = photo.resize(place.resized, Image.Resampling[steps.interpolation.upper()])
    return resized.crop((left, top, left + width, top + height))


def require_castable(steps: Preprocessing, dtype: str) -> None:
    """An input of integers must hold every pixel that the steps can give."""
    _cast((np.arange(256)[:, None] * steps.scale - steps.mean) / steps.std, dtype)


def _cast(values: Array, dtype: str) -> Array:
    if np.dtype(dtype).kind not in "iu":
        return values.astype(dtype)
    limits, rounded = np.iinfo(dtype), values.round()
    if rounded.min() < limits.min or rounded.max() > limits.max or np.abs(values - rounded).max() > 1e-3:
        message = f"the model takes {dtype}, which cannot hold the preprocessed pixels. Use --preprocess none."
        raise UsageError("bad_preprocessing", message)
    return rounded.astype(dtype)
