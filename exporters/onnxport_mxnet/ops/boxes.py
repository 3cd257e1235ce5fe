"""Making anchor boxes, and moving them by a network's predictions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Value
from onnxport_mxnet.ops.table import ops, require_rank
from onnxport_mxnet.upgrades import WIDTHS_IGNORE_ASPECT


def to_centres(b: Builder, corners: Value) -> Value:
    low, high = b.split(corners, [2, 2], -1)
    return b.concat([b.div(b.add(low, high), 2), b.sub(high, low)], -1)


def to_corners(b: Builder, centres: Value) -> Value:
    centre, extent = b.split(centres, [2, 2], -1)
    half = b.div(extent, 2)
    return b.concat([b.sub(centre, half), b.add(centre, half)], -1)


def decode(b: Builder, offsets: Value, anchors: Value, deviations: Sequence[float], most_growth: float = 0) -> Value:
    """The corners of boxes whose `anchors` are given as centres and extents."""
    if len(deviations) != 4:
        raise InvalidNode("it needs 4 variances")
    centre, extent = b.split(anchors, [2, 2], -1)
    shift, growth = b.split(b.mul(offsets, b.const(deviations, offsets.dtype)), [2, 2], -1)
    growth = b.minimum(growth, most_growth) if most_growth > 0 else growth
    return to_corners(b, b.concat([b.add(b.mul(shift, extent), centre), b.mul(b.op("Exp", growth), extent)], -1))


@ops.register("_contrib_box_decode")
def box_decode(b: Builder, op: Op) -> Value:
    deviations, most_growth = [op.number(f"std{index}", 1) for index in range(4)], op.number("clip", -1)
    are_corners = op.choice("format", ("center", "corner")) == "corner"
    offsets, anchors = op.take(2)
    return decode(b, offsets, to_centres(b, anchors) if are_corners else anchors, deviations, most_growth)


@ops.register("_contrib_MultiBoxPrior", "MultiBoxPrior")
def multibox_prior(b: Builder, op: Op) -> Value:
    """A constant, unless the height or width is dynamic."""
    sizes, ratios, clips = op.numbers("sizes", [1]), op.numbers("ratios", [1]), op.flag("clip", False)
    steps, offsets = op.numbers("steps", [-1, -1]), op.numbers("offsets", [0.5, 0.5])
    if not sizes or not ratios or not all(ratio > 0 for ratio in ratios) or not len(steps) == len(offsets) == 2:
        raise InvalidNode("it needs sizes, positive ratios, two steps and two offsets")
    (x,) = op.take(1)
    require_rank(x, 4)
    counts = [b.cast(b.shape_tensor([size]), np.float32) for size in x.shape[2:]]
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    heights = b.const([[size / math.sqrt(ratio) / 2] for size, ratio in shapes], np.float32)
    widths = b.const([[size * math.sqrt(ratio) / 2] for size, ratio in shapes], np.float32)
    if not op.flag(WIDTHS_IGNORE_ASPECT, False):
        widths = b.div(b.mul(widths, counts[0]), counts[1])
    boxes = b.mul(b.concat([widths, heights] * 2, 1), b.const([-1, -1, 1, 1], np.float32))
    for axis, coordinates in ((1, [1, 0, 1, 0]), (0, [0, 1, 0, 1])):
        cells = b.add(b.positions(x.shape[axis + 2], np.float32), offsets[axis])
        centres = b.mul(cells, steps[axis] if min(steps) > 0 else b.div(1, counts[axis]))
        boxes = b.add(boxes, b.mul(b.align(centres, 4, axis), b.const(coordinates, np.float32)))
    boxes = b.reshape(boxes, [1, -1, 4])
    return b.clip(boxes, 0, 1) if clips else boxes
