"""The SSD forks' prior boxes. Boxes are (x1, y1, x2, y2), as shares of the image's size."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Array, Builder, InvalidNode, Op, Unsupported, Value, require_size
from onnxport_caffe.ops.table import counting, length, ops, reading_of, with_four_axes

_MOST_KINDS = 1000
_DENSE_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}


@ops.register("PriorBox")
def prior_box(b: Builder, op: Op) -> Value:
    """SSD's, FaceBoxes' in both its forms, and TextBoxes++'s. At a fixed height and width it becomes a constant."""
    if op.has("fixed_size"):
        return _over_the_map(b, op, _by_density(op), stays_inside=True)
    least, most, reading = op.numbers("min_size"), op.numbers("max_size", []), reading_of(op)
    if not all(0 < size < math.inf for size in least + most) or len(most) not in (0, len(least)):
        raise InvalidNode("its sizes must be positive, with a max_size for each min_size or none")
    ratios = _ratios(op, "aspect_ratio", len(least))
    if not reading.get("fractional") and not all(size.is_integer() for size in least + most):
        message = (
            "box sizes are rounded down, as in SSD's Caffe. OpenCV keeps their fractions: --arg priors=fractional."
        )
        op.warn("fractional_prior", message)
        least, most = ([float(int(size)) for size in sizes] for sizes in (least, most))
    boxes = []
    for index, size in enumerate(least):
        shifts = _DENSE_SHIFTS.get(int(size), (0,))
        dense = [_box(size - 1, size - 1, x, y) for y in shifts for x in shifts]
        boxes += dense if reading.get("dense") else [_box(size, size)]
        boxes += [_box(*[math.sqrt(size * most[index])] * 2)] if most else []
        boxes += [_box(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios[1:]]
    return _over_the_map(b, op, np.array(boxes), is_doubled=op.flag("denser_prior_boxes", False))


def _ratios(op: Op, key: str, sizes: float) -> list[float]:
    """An `aspect_ratio` joins 1 and, with `flip`, its own inverse. Each of the `sizes` has a box for each ratio."""
    asked, flips = op.numbers(key, []), op.flag("flip", True)
    if not all(0 < ratio < math.inf for ratio in asked):
        raise InvalidNode(f"each {key} must be positive")
    if sizes * max(len(asked), 1) > _MOST_KINDS:
        raise Unsupported(f"more than {_MOST_KINDS:,} kinds of box")
    ratios = [1.0]
    for ratio in asked:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    return ratios if key == "aspect_ratio" else asked


def _by_density(op: Op) -> Array:
    """A fork of FaceBoxes spreads `density` by `density` boxes of each size over that size, in whole pixels."""
    sizes, densities = op.numbers("fixed_size"), op.numbers("density")
    if len(sizes) != len(densities) or not all(1 <= number < 2**31 for number in sizes + densities):
        raise InvalidNode("it needs a density for each fixed_size, and both must be at least 1")
    key = "fixed_ratio" if op.has("fixed_ratio") else "aspect_ratio"
    ratios, boxes = _ratios(op, key, sum(density**2 for density in densities)), []
    for size, density in zip(sizes, map(int, densities), strict=True):
        shifts = [size // density * (index + 0.5) - int(size) // 2 for index in range(density)]
        for ratio in ratios:
            side = int(size) if (key, ratio) == ("aspect_ratio", 1) else size
            boxes += [_box(side * math.sqrt(ratio), side / math.sqrt(ratio), x, y) for y in shifts for x in shifts]
    return np.array(boxes)


@ops.register("PriorBoxClustered")
def clustered(b: Builder, op: Op) -> Value:
    """From Intel's fork: a PriorBox whose boxes each have a `width` and a `height`."""
    widths, heights = op.numbers("width"), op.numbers("height")
    op.ignore("flip")
    if len(widths) != len(heights) or not all(0 < size < math.inf for size in widths + heights):
        raise InvalidNode("it needs a positive height for each positive width")
    return _over_the_map(b, op, np.array(list(map(_box, widths, heights))))


def _box(width: float, height: float, x: float = 0, y: float = 0) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def on_grid(b: Builder, columns: Value, rows: Value) -> Value:
    """The point (x, y, x, y) of each cell, as (rows, columns, 1, 4)."""
    xs, ys = b.reshape(columns, [-1, 1, 1]), b.reshape(rows, [-1, 1, 1, 1])
    return b.add(b.mul(xs, b.const([1, 0, 1, 0], np.float32)), b.mul(ys, b.const([0, 1, 0, 1], np.float32)))


def _over_the_map(b: Builder, op: Op, boxes: Array, *, stays_inside: bool = False, is_doubled: bool = False) -> Value:
    """Repeat `boxes`, which are in pixels from a cell's centre, for every cell. Their variances follow.

    If `is_doubled`, each box is followed by a copy on the cell's lower edge.
    """
    variances, clips, offset = op.numbers("variance", [0.1]), op.flag("clip", False), op.number("offset", 0.5)
    given = [op.integer(f"img_{side}", op.integer("img_size", 0)) for side in "wh"]
    steps = [op.number(f"step_{side}", op.number("step", 0)) for side in "wh"]
    if len(variances) not in (1, 4):
        raise InvalidNode("it needs one variance or four")
    features, picture = op.take(2)
    cells = with_four_axes(b, features).shape[:1:-1]
    canvas = [length(b, size) for size in (given if all(given) else with_four_axes(b, picture).shape[:1:-1])]
    require_size([2, *(n for n in cells if isinstance(n, int)), *boxes.shape], f"the boxes of layer {op.node.name!r}")
    strides = [
        step if all(steps) else b.div(size, length(b, n)) for n, step, size in zip(cells, steps, canvas, strict=True)
    ]
    centres = [b.mul(b.add(counting(b, count), offset), stride) for count, stride in zip(cells, strides, strict=True)]
    shifts = b.const(boxes.repeat(1 + is_doubled, 0), np.float32)
    if is_doubled:
        lowered = np.tile([[0, 0, 0, 0], [0, 1 - offset, 0, 1 - offset]], (len(boxes), 1))
        shifts = b.add(shifts, b.mul(b.const(lowered, np.float32), strides[1]))
    corners = b.div(b.add(on_grid(b, *centres), shifts), b.concat(canvas * 2, 0))
    if stays_inside:
        floor, ceiling = np.array([[0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1]], np.float32)
        if corners.is_constant:
            corners = b.const(corners.array.clip(floor, ceiling))
        else:
            corners = b.minimum(b.maximum(corners, b.const(floor)), b.const(ceiling))
    if clips:
        corners = b.const(corners.array.clip(0, 1)) if corners.is_constant else b.clip(corners, 0, 1)
    spread = b.add(b.mul(corners, 0), b.const(variances, np.float32))
    return b.reshape(b.concat([corners, spread], 0), [1, 2, -1])
