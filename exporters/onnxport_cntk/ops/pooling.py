"""Pooling, unpooling and pooling over regions."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value, Window
from onnxport_cntk.network import has_relative_regions
from onnxport_cntk.ops.geometry import Slide, make_window, note_grid, overhang, read_slides, require_channels_first
from onnxport_cntk.ops.table import Operand, expand, merged, operands, ops, per_sample

_MAX, _AVERAGE = 0, 1
_MOST_POOLED_AXES = 3  # in ONNX Runtime


def _kind(op: Op, *allowed: int) -> int:
    require_channels_first(op)
    kind = op.integer("poolingType", _MAX)
    if kind not in allowed:
        raise Unsupported(f"the pooling type {'average' if kind == _AVERAGE else kind}")
    return kind


def _still_axes(slides: list[Slide]) -> int:
    """How many leading axes act as channels: one if it can be, more if there are too many to pool."""
    still = next((axis for axis, slide in enumerate(slides) if not slide.is_still), len(slides))
    count = min(max(1, len(slides) - _MOST_POOLED_AXES), still, len(slides) - 1)
    if count < 0 or len(slides) - count > _MOST_POOLED_AXES:
        raise Unsupported(f"pooling along {len(slides) - max(count, 0)} axes")
    return count


def _as_images(b: Builder, x: Value, still: int) -> Value:
    return Operand(x, 1).reshaped(b, [merged(x.shape[1 : 1 + still]), *x.shape[1 + still :]])


def _restored(b: Builder, y: Value, channels: tuple[Dim, ...]) -> Value:
    return Operand(y, 1).reshaped(b, [*channels, *y.shape[2:]])


@ops.register("Pooling")
def pooling(b: Builder, op: Op) -> Value:
    """Max and average, with `ceilOutDim` and `includePad`. A window that is outside the input is refused."""
    kind, kernel = _kind(op, _MAX, _AVERAGE), op.integers("poolingWindowShape")
    ceil, whole = op.flag("ceilOutDim", False), op.flag("includePad", False)
    (x,) = operands(op, 1)
    slides = read_slides(op, kernel, x.static, convolves=False)
    still = _still_axes(slides)
    window = make_window(slides[still:], x.static[still:], ceil=ceil)
    _require_defined(window, x.static[still:])
    note_grid(op, 0, window)

    def pool(samples: Value) -> Value:
        images = _as_images(b, samples, still)
        if kind == _MAX:
            return _restored(b, b.max_pool(images, window), x.static[:still])
        return _restored(b, b.average_pool(images, window, "kernel" if whole else "input"), x.static[:still])

    return per_sample(b, x, pool)


def _require_defined(window: Window, sizes: tuple[Dim, ...]) -> None:
    """On a CPU, CNTK reads the wrong cells for a window that is centred past a padded axis other than the last."""
    for axis, size in enumerate(sizes[:-1]):
        kernel = window.kernel[axis]
        if overhang(window, axis, size) >= kernel - min(max(window.begin[axis], 0), (kernel - 1) // 2):
            raise Unsupported("ceilOutDim puts a window so far past the edge that CNTK's own result is not defined")


@ops.register("Unpooling")
def unpooling(b: Builder, op: Op) -> Value:
    """Puts each value where the pooling's input had its maximum."""
    _kind(op, _MAX)
    kernel = op.integers("unpoolingWindowShape")
    x, original = operands(op, 2)
    slides = read_slides(op, kernel, original.static, convolves=False)
    still = _still_axes(slides)
    window = make_window(slides[still:], original.static[still:])
    if min(window.begin) < 0 or any(pad >= size for pad, size in zip(window.end, window.kernel, strict=True)):
        raise Unsupported("padding that is negative, or as wide as the window")
    if x.lead != original.lead:
        raise Unsupported("operands with different dynamic axes")
    note_grid(op, 0, window, inverse=True)

    def unpool(samples: Value) -> Value:
        images = _as_images(b, samples, still)
        pooled, places = b.multi("MaxPool", 2, images, **window.attributes())
        size = b.op("Shape", images)
        y = b.op("MaxUnpool", b.reshape(x.value, pooled.shape), places, size, shape=images.shape, **window.attributes())
        return _restored(b, y, original.static[:still])

    return per_sample(b, original, unpool)


@ops.register("ROIPooling")
def roi_pooling(b: Builder, op: Op) -> Value:
    """Max pooling. A region is its corners in pixels or, before CNTK 2.1, its start and size in shares of the image."""
    _kind(op, _MAX)
    size, scale = op.integers("roiOutputShape")[::-1], op.number("spatialScale", 1)
    x, regions = operands(op, 2)
    if x.rank != 3 or regions.rank != 2 or regions.static[1] != 4 or len(size) != 2 or min(size) < 1 or not scale > 0:
        raise InvalidNode(f"the regions {regions.value} of {x.value} cannot be pooled to {size}")
    count = regions.static[0]

    def pool(images: Value) -> Value:
        batch, channels = images.shape[:2]
        boxes = b.reshape(expand(b, regions.value, [*x.dynamic, count, 4]), [batch, count, 4])
        if has_relative_regions(op.node):
            boxes = _as_corners(b, boxes, images)
        numbers = b.op("NonZero", b.full([batch], 1, np.float32), shape=[1, batch])
        owners = b.expand(b.reshape(b.cast(numbers, boxes.dtype), [batch, 1, 1]), [batch, count, 1])
        rows = b.reshape(b.concat([owners, boxes], 2), [-1, 5])
        y = b.op("MaxRoiPool", images, rows, pooled_shape=size, spatial_scale=scale)
        return b.reshape(y, [batch, count, channels, *size])

    return per_sample(b, x, pool)


def _as_corners(b: Builder, boxes: Value, images: Value) -> Value:
    """The first and last cells of regions that are (x, y, width, height) in shares of the image. None is empty."""
    extent = b.cast(b.shape_tensor(images.shape[:1:-1] * 2), boxes.dtype)
    start, size = b.split(b.op("Floor", b.add(b.mul(boxes, extent), 0.5)), [2, 2], 2)
    return b.concat([start, b.add(start, b.op("Relu", b.sub(size, 1)))], 2)
