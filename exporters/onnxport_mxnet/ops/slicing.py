"""Operators that cut, join and pad tensors."""

from __future__ import annotations

import itertools
from typing import Literal

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value, require_nodes
from onnxport_mxnet.ops.table import Context, at_least_1d, ops, per_axis, require_rank, stretched

_PAD_MODES: tuple[Literal["constant", "edge", "reflect"], ...] = ("constant", "edge", "reflect")


def _parts(op: Op) -> list[Value]:
    if not op.inputs:
        raise InvalidNode("it has no inputs")
    return op.inputs


@ops.register("Concat", "concat", "_rnn_param_concat", "_npi_concatenate")
def concat(b: Builder, op: Op) -> Value:
    if op.type == "_npi_concatenate" and op.raw("axis", 0) is None:
        raise Unsupported("it has no axis")
    given = op.integer("axis", op.integer("dim", 0)) if op.type == "_npi_concatenate" else op.integer("dim", 1)
    axis = _parts(op)[0].axis(given)
    return b.concat(stretched(b, op, op.inputs, axis), axis)


@ops.register("stack", "_npi_stack")
def stack(b: Builder, op: Op) -> Value:
    axis = op.integer("axis", 0)
    return b.concat([b.unsqueeze(x, [axis]) for x in stretched(b, op, _parts(op))], axis)


def _equal_parts(b: Builder, x: Value, count: int, axis: int) -> list[Value]:
    require_nodes(count)
    size = x.shape[x.axis(axis)]
    if count < 1 or (isinstance(size, int) and size % count):
        raise InvalidNode(f"axis {axis} of {x} does not divide into {count} equal parts")
    if isinstance(size, int):
        return b.split(x, [size // count] * count, axis)
    if count == 1:
        return [x]
    return b.multi("Split", count, x, axis=x.axis(axis), num_outputs=count if b.opset >= 18 else None)


def _nearly_equal_parts(b: Builder, op: Op, count: int, axis: int) -> list[Value]:
    """As NumPy's `array_split`: the first parts are one longer. Outside NumPy mode, models mean equal parts."""
    require_nodes(count)
    x = op.inputs[0]
    size, shares = x.shape[x.axis(axis)], range(count - 1, -1, -1)
    if count > 1 and isinstance(size, int):
        return b.split(x, [(size + share) // count for share in shares], axis)
    if count > 1 and (b.opset >= 13 or op.context(Context).is_numpy):
        b.require_opset(13, "splitting a dynamic axis into parts that may differ")
        sizes = b.div(b.add(b.shape_tensor([size]), b.ints(list(shares))), count)
        return b.multi("Split", count, x, sizes, axis=x.axis(axis))
    return _equal_parts(b, x, count, axis)


@ops.register("SliceChannel", "split", "_split_v2", "_npi_hsplit")
def split(b: Builder, op: Op) -> list[Value]:
    axis, squeezes = op.integer("axis", 1), op.flag("squeeze_axis", False)
    count = op.integer("num_outputs") if op.type in ("SliceChannel", "split") else op.integer("sections", 0)
    starts = op.integers("indices", ())
    (x,) = op.take(1)
    if op.type == "_npi_hsplit":
        axis = min(x.rank - 1, 1)
    if squeezes:
        x.size(axis)  # the number of parts fixes it
    if op.type in ("SliceChannel", "split"):
        parts = _equal_parts(b, x, count, axis)
    elif count or not starts:
        parts = _nearly_equal_parts(b, op, count, axis)
    else:
        parts = [b.slice(x, {axis: slice(start, end)}) for start, end in itertools.pairwise([*starts, None])]
    return [at_least_1d(b, b.squeeze(part, [axis])) for part in parts] if squeezes else parts


def _bounds(op: Op, key: str) -> list[int | None]:
    given = op.raw(key, [])
    bounds = given if isinstance(given, list) else [given]
    if not all(bound is None or (type(bound) is int and abs(bound) < 2**63) for bound in bounds):
        raise InvalidNode(f"the attribute {key!r} cannot be {given!r:.60}")
    return bounds


@ops.register("slice", "crop")
def slice_each_axis(b: Builder, op: Op) -> Value:
    cuts = itertools.zip_longest(*(_bounds(op, key) for key in ("begin", "end", "step")))
    return b.slice(op.take(1)[0], {axis: slice(*cut) for axis, cut in enumerate(cuts)})


@ops.register("slice_axis")
def slice_axis(b: Builder, op: Op) -> Value:
    axis, begin, end = op.integer("axis"), op.integer("begin", 0), op.integer("end") if op.has("end") else None
    (x,) = op.take(1)
    if end is not None and 0 <= begin < end:  # MXNet insists that the part is there, so its size is known
        return b.crop(x, {axis: (begin, end - begin)})
    return b.slice(x, {axis: slice(begin, end)})


@ops.register("slice_like")
def slice_like(b: Builder, op: Op) -> Value:
    given = op.integers("axes", ())
    x, like = op.take(2)
    axes = [x.axis(axis) for axis in given or range(x.rank)]
    return b.crop(x, {axis: (0, like.shape[like.axis(axis)]) for axis in axes})


@ops.register("Crop")
def crop(b: Builder, op: Op) -> Value:
    offsets, given, is_centred = per_axis(op, "offset", 2, 0), per_axis(op, "h_w", 2, 0), op.flag("center_crop", False)
    for value in op.take(1, 2):
        require_rank(value, 4)
    x, like = op.inputs[0], op.optional(1)
    if like is None and min(given) < 1:
        raise InvalidNode("it needs h_w or a second input")
    parts: dict[int, tuple[Dim, Dim]] = {}
    for axis, offset, size in zip((2, 3), offsets, like.shape[2:] if like else given, strict=True):
        start = b.combine_sizes(b.combine_sizes(x.shape[axis], "Sub", size), "Div", 2) if is_centred else offset
        parts[axis] = (start, size)
    return b.crop(x, parts)


@ops.register("reverse", "flip")
def reverse(b: Builder, op: Op) -> Value:
    return b.slice(op.take(1)[0], dict.fromkeys(op.integers("axis"), slice(None, None, -1)))


@ops.register("Pad", "pad")
def pad(b: Builder, op: Op) -> Value:
    widths, value = op.integers("pad_width"), op.number("constant_value", 0)
    mode = op.choice("mode", _PAD_MODES, required=True)
    (x,) = op.take(1)
    if len(widths) != 2 * x.rank:
        raise InvalidNode(f"pad_width {widths} does not fit {x}")
    return b.pad(x, widths[::2], widths[1::2], mode, value)
