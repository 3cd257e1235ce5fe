"""The forks' layers for changing an image's size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value
from onnxport_caffe.ops.table import image, ops, reading_of, require_same


@ops.register("Interp")
def interpolate(b: Builder, op: Op) -> Value:
    """DeepLab's and PSPNet's bilinear resizing, with aligned corners. A factor needs a fixed height and width."""
    op.take(1, 2)
    begin, end = op.integer("pad_beg", 0), op.integer("pad_end", 0)
    shrink, zoom = op.integer("shrink_factor", 1), op.integer("zoom_factor", 1)
    sizes: Sequence[Dim] = [op.integer("height", 0), op.integer("width", 0)]
    by_factor = op.has("shrink_factor") or op.has("zoom_factor")
    if [by_factor, any(sizes), len(op.inputs) == 2].count(True) != 1:
        raise Unsupported("it needs exactly one of: factors, height and width, or a second bottom")
    if max(begin, end) > 0 or min(shrink, zoom) < 1:
        raise InvalidNode("its factors must be positive, and its pads zero or negative")
    x = b.pad(image(op), [begin] * 2, [end] * 2)
    if by_factor:
        rest = zoom if reading_of(op).get("multiplies") else 1
        sizes = [(size - 1) // shrink * zoom + rest for size in x.sizes(2)]
    elif len(op.inputs) == 2:
        sizes = op.inputs[1].shape[2:]
    return b.resize(x, "linear", "align_corners", sizes=sizes)


@ops.register("Upsample")
def upsample(b: Builder, op: Op) -> Value:
    """YOLO's nearest-neighbour enlargement or, with a mask as the second bottom, SegNet's unpooling (opset 11)."""
    if len(op.take(1, 2)) == 2:
        return _unpool(b, op)
    scale = op.number("scale", 0)
    if scale < 1 or not scale.is_integer():
        raise Unsupported(
            "forks agree only on a scale that is given, and is a whole number: add upsample_param { scale: N }"
        )
    return b.resize(image(op), "nearest", "asymmetric", scales=[scale, scale])


def _unpool(b: Builder, op: Op) -> Value:
    scales = [op.integer(f"scale_{side}", op.integer("scale", 2)) for side in "hw"]
    cuts = [op.flag(f"pad_out_{side}", False) for side in "hw"]
    sizes = [op.integer(f"upsample_{side}", 0) for side in "hw"]
    if not all(sizes):
        sizes = [size * scale - cut for size, scale, cut in zip(image(op).sizes(2), scales, cuts, strict=True)]
    return _scatter(b, op, sizes)


@ops.register("Unpooling")
def unpooling(b: Builder, op: Op) -> Value:
    """DeconvNet's, by a mask, at opset 11 or newer."""
    op.ignore(*(f"{key}{side}" for key in ("kernel", "stride", "pad") for side in ("", "_size", "_h", "_w")))
    sizes = [op.integer(f"unpool_{side}", op.integer("unpool_size", 0)) for side in "hw"]
    if len(op.take(1, 2)) < 2 or op.text("unpool", "MAX") not in ("MAX", "0") or not all(sizes):
        raise Unsupported("forks agree only on MAX unpooling, with a mask and an unpool_size")
    return _scatter(b, op, sizes)


@ops.register("Padding")
def padding(b: Builder, op: Op) -> Value:
    """DeepLab's. It adds zeros around an image or, where a pad is negative, crops it."""
    op.take(1)
    begin, end = op.integer("pad_beg", 0), op.integer("pad_end", 0)
    return b.pad(image(op), [begin] * 2, [end] * 2)


def _scatter(b: Builder, op: Op, sizes: Sequence[int]) -> Value:
    """Put each value where the mask says, within its channel."""
    b.require_opset(11, "unpooling by a mask")
    x, mask = image(op), op.inputs[1]
    require_same(x.shape, mask.shape, op)
    if min(sizes) < 1:
        raise InvalidNode(f"its output cannot have the size {sizes}")
    rows, canvas = [*x.shape[:2], -1], [*x.shape[:2], sizes[0] * sizes[1]]
    zeros = b.op("ConstantOfShape", b.shape_tensor(canvas), shape=canvas)
    y = b.op("ScatterElements", zeros, b.cast(b.reshape(mask, rows), np.int64), b.reshape(x, rows), axis=2)
    return b.reshape(y, [*x.shape[:2], *sizes])
