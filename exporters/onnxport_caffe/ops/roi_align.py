"""ROIAlign, which forks define in different ways under one name. A region is (image, x1, y1, x2, y2) in pixels."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Value
from onnxport_caffe.ops.regions import regions_of
from onnxport_caffe.ops.table import Context, image, ops, reading_of


@ops.register("ROIAlign", "RoIAlign")
def roi_align(b: Builder, op: Op) -> Value:
    """Cascade R-CNN's, or Detectron's at opsets 10 to 21. [Export may ask](../caffe.md#what-the-files-do-not-say)."""
    size, scale = [op.integer("pooled_h"), op.integer("pooled_w")], op.number("spatial_scale", 1)
    reading = reading_of(op)
    if min(size) < 1 or not scale > 0:
        raise InvalidNode("its pooled_h, pooled_w and spatial_scale must be positive")
    if not reading.get("style"):
        context = op.context(Context)
        question = (
            f"forks define {op.type} in different ways, and the prototxt does not tell which {op.node.name!r} is."
            " If yours is neither of these, describe it in --converters."
        )
        readings = {
            "For the average of a grid of samples in each bin, as in Detectron": ["--arg", "roi_align=detectron"],
            "For one sample at each corner of the bins, as in Cascade R-CNN": ["--arg", "roi_align=cascade"],
        }
        context.questions.append(context.job.ask("ambiguous_roi_align", question, readings, where=op.node.where))
    which, corners = b.split(regions_of(b, op), [1, 4], 1)
    if reading.get("style") == "cascade":
        return _at_corners(b, image(op), which, corners, size, scale, op.number("pad_ratio", 0))
    samples = max(op.integer("sampling_ratio", 0), 0)
    return b.roi_align(image(op), corners, b.squeeze(which, [1]), size, scale, samples)


def _at_corners(
    b: Builder, x: Value, which: Value, corners: Value, size: list[int], scale: float, margin: float
) -> Value:
    """Bilinear samples at the corners of the bins, so one more along each axis. They are 0 outside the map."""
    low, high = b.split(corners, [2, 2], 1)
    extra = b.mul(b.add(b.sub(high, low), 1), margin)
    start, end = (b.sub(b.mul(corner, scale), 0.5) for corner in (b.sub(low, extra), b.add(high, extra)))
    extent = b.sub(end, start)
    is_box = b.cast(b.compare(b.reduce("Min", extent, [1]), ">", 0), np.float32)
    height, width = (b.shape_tensor([length]) for length in x.shape[2:])
    rows, columns = (
        _neighbours(b, b.slice(start, {1: part}), b.slice(extent, {1: part}), bins, length, is_box)
        for part, bins, length in zip((slice(1, 2), slice(1)), size, (height, width), strict=True)
    )
    cells = b.reshape(b.transpose(x, [0, 2, 3, 1]), [-1, x.shape[1]])
    first_row = b.mul(b.cast(which, np.int64), height)
    total = None
    for row, row_share in rows:
        for column, column_share in columns:
            places = b.add(b.unsqueeze(b.mul(b.add(first_row, row), width), [2]), b.unsqueeze(column, [1]))
            shares = b.mul(b.unsqueeze(row_share, [2, 3]), b.unsqueeze(column_share, [1, 3]))
            term = b.mul(b.gather(cells, places), shares)
            total = term if total is None else b.add(total, term)
    assert total is not None
    return b.transpose(total, [0, 3, 1, 2])


def _neighbours(
    b: Builder, start: Value, extent: Value, bins: int, length: Value, is_box: Value
) -> list[tuple[Value, Value]]:
    """Along one axis, the cell before and the cell after each sample, with their shares, as (region, sample)."""
    places = b.add(start, b.mul(b.div(extent, bins), b.positions(bins + 1, np.float32)))
    last = b.sub(b.cast(length, np.float32), 1)
    is_outside = b.op("Or", b.compare(places, "<", -0.5), b.compare(places, ">", b.add(last, 0.5)))
    whole = b.where(is_outside, 0, is_box)
    places = b.minimum(b.maximum(places, 0), last)
    before = b.op("Floor", places)
    share = b.mul(b.sub(places, before), whole)
    return [
        (b.cast(before, np.int64), b.sub(whole, share)),
        (b.cast(b.minimum(b.add(before, 1), last), np.int64), share),
    ]
