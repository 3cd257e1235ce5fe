"""`--draw`: boxes or a segmentation on the photo, or an output that is an image itself."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from onnxport._answers.detections import Box, Detection
from onnxport._base.problems import UsageError, printable
from onnxport._base.specs import Array
from onnxport._formats.metadata import Preprocessing
from onnxport._inputs.photo import placement, seen_region

_LEAST_SIDE = 4
_MOST_STRETCH = 1.3
_MOST_IN_LEGEND = 12


def picture_of(
    outputs: Mapping[str, Array],
    detections: Sequence[Detection] | None,
    photo: Image.Image,
    steps: Preprocessing,
    labels: Sequence[str] | None,
) -> Image.Image:
    if detections is not None:
        return with_boxes(photo, detections)
    place, maps = placement(photo, steps), (found for found in map(_planes, outputs.values()) if found is not None)
    if (planes := next((found for found in maps if _is_in_proportion(found, place.size)), None)) is None:
        message = "--draw needs detections, a segmentation or an image, and no output is one of those. Leave it out."
        raise UsageError("nothing_to_draw", message)
    classes = _class_map(planes, labels)
    return (
        _as_image(planes, steps)
        if classes is None
        else with_segments(photo, classes, seen_region(photo, steps), labels)
    )


def _is_in_proportion(planes: Array, size: tuple[int, int]) -> bool:
    """A map of the photo has about the proportions of the model's input, which a table of boxes or tokens has not."""
    across, down = planes.shape[2] / size[0], planes.shape[1] / size[1]
    return bool(max(across, down) <= _MOST_STRETCH * min(across, down))


def _planes(array: Array) -> Array | None:
    """The first sample as (channels, height, width), if the array is laid out like that or with its channels last."""
    if array.ndim not in (3, 4) or not array.size:
        return None
    planes = array[0] if array.ndim == 4 else array[:1]
    if array.ndim == 4 and planes.shape[-1] < min(planes.shape[:2]) and planes.shape[0] > 4 >= planes.shape[-1]:
        planes = np.moveaxis(planes, -1, 0)
    return np.nan_to_num(planes) if min(planes.shape[1:]) >= _LEAST_SIDE else None


def _class_map(planes: Array, labels: Sequence[str] | None) -> Array | None:
    """The class of each pixel, unless the planes are an image's colours or a single map of strengths."""
    if len(planes) == 1:
        is_classes = planes.dtype != np.uint8 and (planes == np.round(planes)).all() and planes.min() >= 0
        return planes[0].astype(np.int64) if is_classes else None
    are_chances = planes.min() >= 0 and np.allclose(planes.sum(axis=0), 1, atol=1e-2)
    is_image = planes.dtype == np.uint8 or (len(planes) == 3 and not are_chances and len(labels or ()) != 3)
    return None if is_image else np.asarray(planes.argmax(axis=0))


def _as_image(planes: Array, steps: Preprocessing) -> Image.Image:
    """A model does not say what range its pixels have, so the usual one that fits best is taken."""
    pixels = np.moveaxis(planes[:3], 0, -1).astype(np.float32)
    low, high = np.percentile(pixels, [1, 99])
    if planes.dtype != np.uint8 and high <= 1.5 and low >= -1.2:
        pixels = pixels * 255 if low >= -0.2 else (pixels + 1) * 127.5
    elif planes.dtype != np.uint8 and low < -0.1 * high:  # it is still normalised as the input was
        mean, std = (np.resize(values, pixels.shape[-1]) for values in (steps.mean, steps.std))
        pixels = (pixels * std + mean) / steps.scale
    pixels = pixels[..., ::-1] if steps.channels == "BGR" else pixels
    return Image.fromarray(np.squeeze(pixels.round().clip(0, 255).astype(np.uint8)))


def _colour(index: int) -> tuple[int, int, int]:
    """Steps of the golden ratio round the hues keep neighbouring classes far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 1))
    return red, green, blue


def _tag(picture: Image.Image, corner: tuple[float, float], text: str, index: int) -> float:
    """Write on a patch of the class's colour, kept inside the picture. Returns the patch's bottom."""
    draw, size = ImageDraw.Draw(picture), max(11, min(picture.size) // 30)
    font, text = ImageFont.load_default(size), printable(text)[:60]
    width, height = draw.textlength(text, font) + 4, size + 4
    left, top = max(0, min(corner[0], picture.width - width)), max(0, min(corner[1], picture.height - height))
    draw.rectangle((left, top, left + width, top + height), _colour(index))
    draw.text((left + 2, top + 1), text, "black", font)
    return top + height


def with_boxes(photo: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    picture = photo.copy()
    for detection in reversed(detections):
        corners = np.sort(np.nan_to_num(detection.box).reshape(2, 2), axis=0).clip(0, np.array(photo.size) - 1)
        left, top, right, bottom = corners.ravel().tolist()
        line = max(2, min(photo.size) // 200)
        ImageDraw.Draw(picture).rectangle((left, top, right, bottom), outline=_colour(detection.index), width=line)
        score = f"{detection.score:.0%}" if detections[0].score <= 1 else f"{detection.score:.3g}"
        _tag(picture, (left, top), f"{detection} {score}", detection.index)
    return picture


def with_segments(photo: Image.Image, classes: Array, region: Box, labels: Sequence[str] | None) -> Image.Image:
    """The legend names the classes that cover the most pixels."""
    present, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    colours = np.array([_colour(int(index)) for index in present], np.uint8)[places.reshape(classes.shape)]
    left, top, right, bottom = (round(edge) for edge in region)
    seen = photo.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    picture = photo.copy()
    picture.paste(
        Image.blend(seen, Image.fromarray(colours).resize(seen.size, Image.Resampling.NEAREST), 0.5), (left, top)
    )
    line = 0.0
    for index in present[np.argsort(-counts)[:_MOST_IN_LEGEND]].tolist():
        line = _tag(picture, (0, line), labels[index] if labels and index < len(labels) else f"class {index}", index)
    return picture
