"""Pooling. Caffe rounds the output size up, and an average counts the declared padding but not that overhang."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import BadAttribute, Builder, InvalidNode, Op, Unsupported, Value, Window
from onnxport_caffe.ops.convolution import per_axis, window_settings
from onnxport_caffe.ops.table import choice, image, ops, reading_of


def _takes_maximum(op: Op) -> bool:
    method = choice(op, "pool", ("MAX", "AVE", "STOCHASTIC"), "MAX")
    if method == "STOCHASTIC":
        raise Unsupported("stochastic pooling, which Caffe runs only on a GPU")
    return method == "MAX"


def _pool(b: Builder, x: Value, window: Window, maximum: bool, ceil: bool = True) -> Value:
    if any(not 0 <= pad < size for pad, size in zip(window.begin, window.kernel, strict=True)):
        raise InvalidNode(f"its pad {list(window.begin)} must be smaller than its kernel {list(window.kernel)}")
    return b.max_pool(x, window, ceil=ceil) if maximum else b.average_pool(x, window, "padded", ceil=ceil)


@ops.register("Pooling")
def pooling(b: Builder, op: Op) -> list[Value]:
    """Maximum or average, with `round_mode` or `ceil_mode`, a mask as the second top, and in some forks 3-D."""
    op.take(1)
    maximum, is_global = _takes_maximum(op), op.flag("global_pooling", False)
    ceil = op.flag("ceil_mode", True) & (choice(op, "round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL")
    settings = [per_axis(op, key, default) for key, default in {"kernel_size": 0, "stride": 1, "pad": 0}.items()]
    wants_mask = maximum and len(op.node.outputs) > 1
    is_fork = any(len(op.integers(key, [])) > 1 for key in ("kernel_size", "stride", "pad")) or op.inputs[0].rank == 5
    x = op.inputs[0] if is_fork else image(op)
    kernel, strides, pads = (setting * (x.rank - 2) if len(setting) == 1 else setting for setting in settings)
    reading_of(op)["per_axis"] = is_fork
    if is_global and (any(kernel) or any(pads)):
        raise InvalidNode("global pooling takes no kernel and no pad")
    if not is_global and not all(kernel):
        raise BadAttribute("its kernel_size is missing")
    if is_global and not wants_mask:
        return [b.op("GlobalMaxPool" if maximum else "GlobalAveragePool", x)]
    window = Window(x.sizes(2) if is_global else kernel, strides, pads, pads)
    if reading_of(op).get("keeps_size"):
        return [b.max_pool(x, window.extended([1, 1]))]
    if is_fork and ceil and len(kernel) == x.rank - 2 and any(window.overhang(x)):
        raise Unsupported("the forks that pool in 3-D round this output's size in different ways")
    if ceil and any(pads) and not wants_mask and not is_fork:
        x = _without_unread_tail(b, x, window)
    y = _pool(b, x, window, maximum, ceil)
    return _with_mask(b, x, window.extended(window.overhang(x)) if ceil else window) if wants_mask else [y]


def _without_unread_tail(b: Builder, x: Value, window: Window) -> Value:
    """If either axis is padded, Caffe leaves out a last window that starts past the end of the other axis too."""
    cuts = {}
    for axis, (size, kernel, stride) in enumerate(zip(x.shape[2:], window.kernel, window.strides, strict=True), 2):
        if isinstance(size, int) and not window.begin[axis - 2] and (size - 1) % stride >= kernel:
            cuts[axis] = slice((size - 1) // stride * stride + kernel)
    return b.slice(x, cuts)


def _with_mask(b: Builder, x: Value, window: Window) -> list[Value]:
    """ONNX counts positions through the whole tensor, and Caffe within each channel."""
    y, positions = b.multi("MaxPool", 2, x, **window.attributes())
    area = math.prod(x.sizes(2))
    return [y, b.cast(b.sub(positions, b.mul(b.div(positions, area), area)), np.float32)]


@ops.register("SPP")
def spatial_pyramid(b: Builder, op: Op) -> Value:
    """Needs a fixed height and width."""
    op.take(1)
    maximum, height = _takes_maximum(op), op.integer("pyramid_height")
    if not 1 <= height <= 16:
        raise InvalidNode(f"its pyramid_height cannot be {height}")
    x = image(op)
    levels = []
    for bins in (2**level for level in range(height)):
        kernel = [-(-size // bins) for size in x.sizes(2)]
        pads = [(side * bins - size + 1) // 2 for side, size in zip(kernel, x.sizes(2), strict=True)]
        levels.append(_pool(b, x, Window(kernel, kernel, pads, pads), maximum))
    return levels[0] if height == 1 else b.concat([b.flatten(level) for level in levels], 1)


@ops.register("Pooling3D", "NdPooling")
def video_pooling(b: Builder, op: Op) -> Value:
    """C3D's and video-caffe's. Both round the output size up."""
    (x,) = op.take(1)
    maximum, (kernel, strides, pads, _) = _takes_maximum(op), window_settings(op)
    if op.flag("global_pooling", False):
        return b.op("GlobalMaxPool" if maximum else "GlobalAveragePool", x)
    if op.type == "Pooling3D" and any(pads):
        raise Unsupported("C3D's versions disagree on padded pooling")
    strides, pads = (setting * len(kernel) if len(setting) == 1 else setting for setting in (strides, pads))
    return _pool(b, x, Window(kernel, strides, pads, pads), maximum)
