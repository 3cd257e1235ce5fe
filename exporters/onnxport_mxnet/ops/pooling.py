"""Pooling over windows, over a whole image and over regions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value, Window, require_size
from onnxport_mxnet.ops.activations import cube_root
from onnxport_mxnet.ops.table import is_channels_last, ops, per_axis, require_rank
from onnxport_mxnet.upgrades import WINDOWS_START_INSIDE


@ops.register("Pooling", "Pooling_v1")
def pooling(b: Builder, op: Op) -> Value:
    """`max`, `avg`, `sum` and `lp`, rounding down or up or as `same`, at fixed or dynamic sizes."""
    kind, power = op.choice("pool_type", ("max", "avg", "sum", "lp")), op.integer("p_value", 0)
    is_global, channels_last = op.flag("global_pool", False), is_channels_last(op)
    op.ignore("kernel", "stride", "pad", "pooling_convention", "count_include_pad", WINDOWS_START_INSIDE)
    (x,) = op.take(1)
    require_rank(x, 3, 4, 5)
    x = b.move_axis(x, -1, 1) if channels_last else x
    if kind == "lp":
        if power not in (1, 2, 3):
            raise InvalidNode("p_value must be 1, 2 or 3")
        x = b.pow(x, power)
    if not is_global:
        y = _over_windows(b, op, x, kind)
    elif kind in ("max", "avg"):
        y = b.op("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
    else:
        y = b.reduce("Sum", x, range(2, x.rank))
    if kind == "lp" and power > 1:
        y = b.op("Sqrt", y) if power == 2 else cube_root(b, y)
    return b.move_axis(y, 1, -1) if channels_last else y


def _window(op: Op) -> Window:
    kernel = op.integers("kernel")
    pads = per_axis(op, "pad", len(kernel), 0) if any(op.integers("pad", ())) else [0] * len(kernel)
    return Window(kernel, per_axis(op, "stride", len(kernel), 1), pads, pads)


def _over_windows(b: Builder, op: Op, x: Value, kind: str) -> Value:
    window, convention = _window(op), op.choice("pooling_convention", ("valid", "full", "same"))
    kernel, pads = window.kernel, window.begin
    require_rank(x, len(kernel) + 2)
    extra = _overhang(op, x.shape[2:], window) if convention == "full" else [0] * len(kernel)
    if convention == "same":  # a window starts at each stride of the input, and none before it
        if len(kernel) != 1 or any(pads):
            raise InvalidNode("`same` pooling takes one spatial axis and no pad")
        size = x.shape[2]
        extra = [max(kernel[0] - 1 - ((size - 1) % window.strides[0] if isinstance(size, int) else 0), 0)]
    if op.type == "Pooling_v1":  # it pads with zeros even for a maximum, and always divides by the whole kernel
        x, window = b.pad(x, pads, pads), window.unpadded()
    whole = window.extended(extra)
    if kind == "max":
        if any(max(pair) >= size for *pair, size in zip(whole.begin, whole.end, kernel, strict=True)):
            # A window may lie wholly in the padding, where MXNet gives the lowest float.
            x, whole = b.pad(x, whole.begin, whole.end, value=float(np.finfo(np.float32).min)), whole.unpadded()
        return b.max_pool(x, whole)
    if kind != "avg" or op.type == "Pooling_v1":
        return b.mul(b.average_pool(x, whole, "kernel"), 1 if kind == "avg" else math.prod(kernel))
    if not op.flag("count_include_pad", True):
        return b.average_pool(x, whole, "input")
    if not any(extra):
        return b.average_pool(x, window, "padded")
    return b.average_pool(b.pad(x, pads, pads), window.unpadded().extended(extra), "input")


def _overhang(op: Op, sizes: Sequence[Dim], window: Window) -> list[int]:
    """The end padding that turns rounding down into rounding up. The most that any size needs does so at every size."""
    extra = []
    for size, kernel, stride, pad in zip(sizes, window.kernel, window.strides, window.begin, strict=False):
        most = (min(stride, kernel) if op.has(WINDOWS_START_INSIDE) else stride) - 1
        needed = (kernel - size - 2 * pad) % stride if isinstance(size, int) else most
        extra.append(needed if needed <= most else 0)
    return extra


def rounding_matters(op: Op) -> bool:
    """Whether rounding up adds a window. An input whose shape is not known may have any size."""
    try:
        window, x = _window(op), op.inputs[0]
        sizes = x.shape[2:] if x.known else ["any"] * len(window.kernel)
        return not op.flag("global_pool", False) and any(_overhang(op, sizes, window))
    except InvalidNode:  # the converter reports it
        return False


@ops.register("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(b: Builder, op: Op) -> Value:
    """Any size but 1x1 needs a fixed height and width."""
    sizes = op.integers("output_size", ()) or [1]
    if len(sizes) > 2 or min(sizes) < 1:
        raise InvalidNode(f"output_size cannot be {sizes}")
    sizes = [sizes[0], sizes[-1]]
    (x,) = op.take(1)
    require_rank(x, 4)
    if sizes == [1, 1]:
        return b.op("GlobalAveragePool", x)
    if not any(old % new for old, new in zip(x.sizes(2), sizes, strict=True)):
        kernel = [old // new for old, new in zip(x.sizes(2), sizes, strict=True)]
        return b.average_pool(x, Window(kernel, kernel, [0, 0], [0, 0]), "input")
    for axis, new in enumerate(sizes, 2):
        old = x.size(axis)
        require_size([old, new], "a pooling table")
        cells, bins = np.arange(old)[:, None], np.arange(new)
        inside = (cells >= bins * old // new) & (cells < -(-(bins + 1) * old // new))
        x = b.move_axis(b.op("MatMul", b.move_axis(x, axis, -1), b.const(inside / inside.sum(0), x.dtype)), -1, axis)
    return x


@ops.register("ROIPooling")
def roi_pooling(b: Builder, op: Op) -> Value:
    """Up to opset 21."""
    size, scale = per_axis(op, "pooled_size", 2, 1), op.number("spatial_scale")
    return b.op("MaxRoiPool", *op.take(2), pooled_shape=size, spatial_scale=scale)


@ops.register("_contrib_ROIAlign")
def roi_align(b: Builder, op: Op) -> Value:
    """Up to opset 21, and not `position_sensitive`."""
    size, scale = per_axis(op, "pooled_size", 2, 1), op.number("spatial_scale")
    samples, aligned = max(op.integer("sample_ratio", -1), 0), op.flag("aligned", False)
    if op.flag("position_sensitive", False):
        raise Unsupported("position-sensitive pooling")
    x, regions = op.take(2)
    images, boxes = b.split(regions, [1, 4], 1)
    return b.roi_align(x, boxes, b.squeeze(images, [1]), size, scale, samples, aligned=aligned)
