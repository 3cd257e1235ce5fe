"""Pooling, its inverses, resizing and regions of interest."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Literal

import numpy as np

from onnxport.graph import Builder, Op, Unsupported, Value, Window
from onnxport_chainer.ops.connection import covering, patches, read_window, spread
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Varying, combine, input_shape, output_shape, sizes_of


def _is_global(op: Op) -> bool:
    """Whether the window is the whole input, at every size."""
    kernel, pads = (
        op.node.attributes.get(key) or [op.node.attributes[name] for name in names]
        for key, names in (("ksize", ("kh", "kw")), ("pad", ("ph", "pw")))
    )
    if tuple(kernel) != input_shape(op)[2:] or any(pad != 0 for pad in pads):
        return False
    op.ignore(*op.node.attributes)
    return True


@ops.register("MaxPoolingND", "MaxPooling2D")
def max_pooling(b: Builder, op: Op) -> list[Value]:
    """With `cover_all` and `return_indices`. A window that lies wholly in the padding is refused."""
    x, wants_indices = op.inputs[0], len(op.node.outputs) > 1
    if not wants_indices and _is_global(op):
        return [b.op("GlobalMaxPool", x)]
    window = covering(op, read_window(op))
    y = b.max_pool(x, window)
    if not wants_indices:
        return [y]
    return [y, b.arg("Max", patches(b, x, window, -math.inf), 2, keep=False)]


@ops.register("AveragePooling2D", "AveragePoolingND")
def average_pooling(b: Builder, op: Op) -> Value:
    """Padding counts, unless `pad_value` is None."""
    if _is_global(op):
        return b.op("GlobalAveragePool", op.inputs[0])
    op.ignore("cover_all", "pad_value")
    counts_padding = op.type == "AveragePooling2D" or op.has("pad_value")
    return b.average_pool(op.inputs[0], read_window(op), "padded" if counts_padding else "input")


@ops.register("Unpooling2D", "UnpoolingND")
def unpooling(b: Builder, op: Op) -> Value:
    """With `cover_all` and `outsize`. Windows that overlap are summed."""
    x = op.inputs[0]

    def transpose(window: Window) -> Value:
        if list(window.kernel) == list(window.strides):
            y = b.resize(x, "nearest", "asymmetric", scales=window.kernel)
            return b.pad(y, [-pad for pad in window.begin], [-pad for pad in window.end])
        return b.conv_transpose(x, b.full([x.size(1), 1, *window.kernel], 1, x.dtype), None, window, x.size(1))

    return spread(b, op, read_window(op), transpose)


@ops.register("Upsampling2D")
def upsampling(b: Builder, op: Op) -> Value:
    """The indices come from max pooling, an input or a constant."""
    op.ignore("indexes")
    window = read_window(op)
    x, indexes = op.inputs
    channels, cells = x.size(1), math.prod(window.kernel)
    chosen = b.compare(b.unsqueeze(b.cast(indexes, np.int64), [2]), "==", b.align(b.ints(range(cells)), 5, 2))
    placed = b.mul(b.unsqueeze(x, [2]), b.cast(chosen, x.dtype))
    placed = b.reshape(placed, [x.shape[0], channels * cells, *x.shape[2:]])
    one_cell_each = b.const(np.tile(np.eye(cells).reshape(cells, 1, *window.kernel), (channels, 1, 1, 1)), x.dtype)
    return spread(b, op, window, lambda w: b.conv_transpose(placed, one_cell_each, None, w, channels))


@ops.register("ResizeImages")
def resize_images(b: Builder, op: Op) -> Value:
    """Bilinear with or without `align_corners`, and nearest."""
    op.ignore("out_H", "out_W")
    is_nearest, aligned = op.text("mode", "bilinear") == "nearest", op.flag("align_corners", True)
    x, old, new = op.inputs[0], input_shape(op)[2:], output_shape(op)[2:]
    ratios = [combine(Fraction, after, before) for after, before in zip(new, old, strict=True)]
    scales = [float(ratio) for ratio in ratios if isinstance(ratio, Fraction) and ratio.denominator == 1]
    if is_nearest and len(scales) == 2 and all(math.log2(scale).is_integer() for scale in scales):
        return b.resize(x, "nearest", "asymmetric", scales=scales)
    if is_nearest:  # Chainer's own table, since ONNX Runtime rounds the positions differently
        for axis in (2, 3):
            before, after = x.size(axis), int(new[axis - 2])
            x = b.gather(x, b.const(np.floor(np.arange(after) * (before / after)), np.int64), axis)
        return x
    coordinates: Literal["align_corners", "half_pixel"] = "align_corners" if aligned else "half_pixel"
    if len(scales) == 2 and any(isinstance(size, Varying) for size in new):
        return b.resize(x, "linear", coordinates, scales=scales)
    return b.resize(x, "linear", coordinates, sizes=[sizes_of(op).named(b, size, op) for size in new])


@ops.register("ROIPooling2D")
def roi_pooling(b: Builder, op: Op) -> Value:
    """Corners are rounded as on Chainer's CPU, where a half goes to the even cell."""
    size, scale = [op.integer("outh"), op.integer("outw")], op.number("spatial_scale")
    x, regions = op.inputs
    cells = b.op("Round", b.mul(regions, b.const([1, scale, scale, scale, scale], regions.dtype)))
    return b.op("MaxRoiPool", x, cells, pooled_shape=size, spatial_scale=1.0)


@ops.register("ROIAverageAlign2D")
def roi_align(b: Builder, op: Op) -> Value:
    """`sampling_ratio` must be the same on both axes."""
    size, scale = [op.integer("outh"), op.integer("outw")], op.number("spatial_scale")
    rows, columns = op.raw("sampling_ratio")
    if rows != columns:
        raise Unsupported("a different sampling_ratio on each axis")
    x, regions, images = op.inputs
    return b.roi_align(x, b.gather(regions, b.ints([1, 0, 3, 2]), 1), images, size, scale, rows or 0)


@ops.register("SpatialTransformerGrid")
def spatial_transformer_grid(b: Builder, op: Op) -> Value:
    rows, columns = op.integers("output_shape")
    theta = op.inputs[0]
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    points = b.const(np.stack([x, y, np.ones_like(x)]).reshape(3, -1), theta.dtype)
    return b.reshape(b.op("MatMul", theta, points), [theta.shape[0], 2, rows, columns])


@ops.register("SpatialTransformerSampler")
def spatial_transformer_sampler(b: Builder, op: Op) -> Value:
    x, grid = op.inputs
    return b.op("GridSample", x, b.move_axis(grid, 1, 3), align_corners=1)
