"""Resizing and warping images."""

from __future__ import annotations

import functools

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value, Window, require_size
from onnxport_mxnet.ops.table import ops, per_axis, require_rank

_TO_PARITY = {"to_even_down": (0, -1), "to_even_up": (0, 1), "to_odd_down": (1, -1), "to_odd_up": (1, 1)}
"""The parity that each mode wants, and the step that reaches it."""


@ops.register("UpSampling")
def upsampling(b: Builder, op: Op) -> Value:
    """`bilinear` is a transposed convolution with stored weights. Several `nearest` inputs need fixed sizes."""
    op.ignore("num_filter")
    scale, kind = op.integer("scale"), op.choice("sample_type", ("nearest", "bilinear"), required=True)
    joins = op.choice("multi_input_mode", ("concat", "sum")) == "concat"
    if kind == "bilinear":
        x, weight = op.take(2)
        pads = [scale // 2] * 2
        return b.conv_transpose(
            x, weight, None, Window([2 * scale - scale % 2] * 2, [scale] * 2, pads, pads), x.size(1)
        )
    first, *others = op.take(1, len(op.inputs) or 1)
    require_rank(first, 4)
    parts = [b.resize(first, "nearest", "asymmetric", scales=[scale, scale])]
    for x in others:
        factor = parts[0].size(2) // max(x.size(2), 1)
        parts.append(b.resize(x, "nearest", "asymmetric", scales=[factor, factor]))
    return b.concat(parts, 1) if joins else functools.reduce(b.add, parts)


def _scaled(b: Builder, size: Dim, scale: float) -> Dim:
    if not 0 < scale < 2**16:
        raise InvalidNode(f"it cannot scale by {scale}")
    return b.as_size(b.mul(b.cast(b.shape_tensor([size]), np.float32), scale))


@ops.register("_contrib_BilinearResize2D")
def bilinear_resize(b: Builder, op: Op) -> Value:
    """In every mode. Those that look at a size's parity need fixed sizes."""
    mode, aligns = op.choice("mode", ("size", "like", "odd_scale", *_TO_PARITY)), op.flag("align_corners", True)
    given = [op.integer("height", 1), op.integer("width", 1)]
    scales = [op.number("scale_height", 1), op.number("scale_width", 1)]
    x = op.take(2 if mode == "like" else 1, 2)[0]
    require_rank(x, 4)
    sizes: list[Dim] = list(given)
    if mode == "like":
        sizes = list(op.inputs[1].shape[2:])
    elif mode in _TO_PARITY:
        parity, step = _TO_PARITY[mode]
        sizes = [size if size % 2 == parity else size + step for size in x.sizes(2)]
    elif mode == "odd_scale":
        pairs = zip(x.sizes(2), scales, strict=True)
        sizes = [b.combine_sizes(_scaled(b, size - size % 2, scale), "Add", size % 2) for size, scale in pairs]
    elif op.has("scale_height"):
        sizes = [_scaled(b, size, scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    x = b.crop(x, {axis: (0, 1) for axis, size in enumerate(sizes, 2) if size == 1})  # the first pixel, not the middle
    return b.resize(x, "linear", "align_corners" if aligns else "half_pixel", sizes=sizes)


def _unit_grid(height: int, width: int) -> np.ndarray:
    """The x and y of every pixel, from -1 to 1, as (2, height, width)."""
    require_size([height, width], "a sampling grid")
    if min(height, width) < 2:
        raise InvalidNode("its grid must be at least 2 by 2")
    return np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))


def _affine_grid(b: Builder, op: Op, theta: Value) -> Value:
    height, width = per_axis(op, "target_shape", 2, 0)
    points = np.concatenate([_unit_grid(height, width), np.ones((1, height, width))]).reshape(3, -1)
    require_rank(theta, 2)
    moved = b.op("MatMul", b.reshape(theta, [theta.shape[0], 2, 3]), b.const(points, theta.dtype))
    return b.reshape(moved, [theta.shape[0], 2, height, width])


@ops.register("GridGenerator")
def grid_generator(b: Builder, op: Op) -> Value:
    """`warp` needs a fixed height and width."""
    op.ignore("target_shape")
    (x,) = op.take(1)
    if op.choice("transform_type", ("affine", "warp"), required=True) == "affine":
        return _affine_grid(b, op, x)
    require_rank(x, 4)
    height, width = x.sizes(2)
    grid = b.const(_unit_grid(height, width), x.dtype)
    return b.add(b.mul(x, b.const([[[2 / (width - 1)]], [[2 / (height - 1)]]], x.dtype)), grid)


@ops.register("BilinearSampler", "SpatialTransformer")
def sampler(b: Builder, op: Op) -> Value:
    op.choice("transform_type", ("affine",))
    op.choice("sampler_type", ("bilinear",))
    x, where = op.take(2)
    grid = _affine_grid(b, op, where) if op.type == "SpatialTransformer" else where
    return b.op("GridSample", x, b.move_axis(grid, 1, -1), align_corners=1)
