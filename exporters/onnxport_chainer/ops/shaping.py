"""Reshaping, reordering, joining and padding."""

from __future__ import annotations

import itertools

import numpy as np

from onnxport.graph import Builder, Op, Unsupported, Value
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Varying, combine, cut, input_shape, output_shape, reshape_to, sizes_of


@ops.register("Identity", "Copy")
def identity(b: Builder, op: Op) -> list[Value]:
    op.ignore("out_device")
    return op.inputs


@ops.register("Cast")
def cast(b: Builder, op: Op) -> Value:
    """Also `astype` on an array."""
    return b.cast(op.inputs[0], op.text("type"))


@ops.register("Reshape")
def reshape(b: Builder, op: Op) -> Value:
    """Sizes that come from `x.shape` or `len(x)` stay dynamic."""
    op.ignore("shape")
    return reshape_to(b, op, op.inputs[0], output_shape(op))


@ops.register("ExpandDims")
def expand_dims(b: Builder, op: Op) -> Value:
    return b.unsqueeze(op.inputs[0], op.integers("axis"))


@ops.register("Squeeze")
def squeeze(b: Builder, op: Op) -> Value:
    """With no `axis`, dynamic axes are kept."""
    return b.squeeze(op.inputs[0], op.integers("axis", [axis for axis, n in enumerate(input_shape(op)) if n == 1]))


@ops.register("Broadcast", "BroadcastTo")
def broadcast(b: Builder, op: Op) -> list[Value]:
    op.ignore("shape")
    return [sizes_of(op).expand(b, x, output_shape(op), op) for x in op.inputs]


@ops.register("Transpose")
def transpose(b: Builder, op: Op) -> Value:
    x = op.inputs[0]
    return b.transpose(x, op.integers("axes") if op.has("axes") else range(x.rank)[::-1])


@ops.register("Swapaxes", "Moveaxis", "Rollaxis")
def reorder(b: Builder, op: Op) -> Value:
    x = op.inputs[0]
    probe = np.empty(range(x.rank))  # each axis is as long as its index, so NumPy works out the order
    if op.type == "Swapaxes":
        return b.transpose(x, probe.swapaxes(op.integer("axis1"), op.integer("axis2")).shape)
    if op.type == "Moveaxis":
        return b.transpose(x, np.moveaxis(probe, op.integers("source"), op.integers("destination")).shape)
    return b.transpose(x, np.rollaxis(probe, op.integer("axis"), op.integer("start")).shape)


@ops.register("Depth2Space", "Space2Depth")
def move_blocks(b: Builder, op: Op) -> Value:
    return b.op("DepthToSpace" if op.type == "Depth2Space" else "SpaceToDepth", op.inputs[0], blocksize=op.integer("r"))


@ops.register("Concat")
def concat(b: Builder, op: Op) -> Value:
    return b.concat(op.inputs, op.integer("axis"))


def stack(b: Builder, parts: list[Value], axis: int) -> Value:
    return b.concat([b.unsqueeze(part, [axis]) for part in parts], axis)


@ops.register("Stack")
def stack_along(b: Builder, op: Op) -> Value:
    return stack(b, op.inputs, op.integer("axis"))


@ops.register("Hstack", "Vstack", "Dstack")
def stack_as_numpy(b: Builder, op: Op) -> Value:
    rank = op.inputs[0].rank
    axis, new_axes = {
        "Hstack": (int(rank > 1), {0: [0]}),
        "Vstack": (0, {0: [0, 1], 1: [0]}),
        "Dstack": (2, {0: [0, 1, 2], 1: [0, 2], 2: [2]}),
    }[op.type]
    return b.concat([b.unsqueeze(part, new_axes.get(rank, [])) for part in op.inputs], axis)


@ops.register("SplitAxis")
def split_axis(b: Builder, op: Op) -> list[Value]:
    op.ignore("indices", "sections", "indices_or_sections")
    x, axis = op.inputs[0], op.integer("axis")
    lengths = [output_shape(op, index)[axis] for index in range(len(op.node.outputs))]
    if combine(lambda *parts: sum(parts), *lengths) != input_shape(op)[axis]:
        raise Unsupported("split points that are not in order")
    if not any(isinstance(length, Varying) for length in lengths):
        return b.split(x, [int(length) for length in lengths], axis)
    ends = itertools.accumulate(lengths, lambda start, length: combine(int.__add__, start, length), initial=0)
    return [cut(b, op, x, x.axis(axis), start, stop) for start, stop in itertools.pairwise(ends)]


@ops.register("Separate")
def separate(b: Builder, op: Op) -> list[Value]:
    """Splitting a batch into a list and joining it again keeps the batch dynamic."""
    axis = op.integer("axis")
    return [b.squeeze(part, [axis]) for part in b.split(op.inputs[0], [1] * len(op.node.outputs), axis)]


@ops.register("TransposeSequence")
def transpose_sequence(b: Builder, op: Op) -> list[Value]:
    rows = [b.split(x, [1] * x.size(0), 0) for x in op.inputs]
    return [b.concat([row[step] for row in rows if step < len(row)], 0) for step in range(len(op.node.outputs))]


@ops.register("PadSequence")
def pad_sequence(b: Builder, op: Op) -> Value:
    op.ignore("length")
    value, parts = op.number("padding"), []
    for index, x in enumerate(op.inputs):
        missing = combine(int.__sub__, output_shape(op)[1], input_shape(op, index)[0])
        parts.append(_fill(b, x, 0, 0, int(missing), value))
    return stack(b, parts, 0)


def _fill(b: Builder, x: Value, axis: int, before: int, after: int, value: float) -> Value:
    """Constant padding of one axis. ONNX's Pad took no integers at first."""
    if x.dtype.kind == "f":
        rest = [0] * (x.rank - axis - 1)
        return b.pad(x, [before, *rest], [after, *rest], value=value)
    low, high = (b.full([*x.shape[:axis], n, *x.shape[axis + 1 :]], value, x.dtype) for n in (before, after))
    return b.concat([part for part in (low, x, high) if part is x or part.shape[axis]], axis)


@ops.register("Pad")
def pad(b: Builder, op: Op) -> Value:
    """The modes `constant`, `edge`, `reflect`, `symmetric` and `wrap`."""
    op.ignore("pad_width", "pad_bw")
    mode, keywords = op.raw("mode"), dict(op.raw("keywords"))
    values = keywords.pop("constant_values", 0)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or keywords or isinstance(values, dict):
        raise Unsupported(f"the mode {mode!r}" + (f" with {', '.join(keywords)}" if keywords else ""))
    x = op.inputs[0]
    widths = op.inputs[op.raw("pad_bw")["input"]]
    if widths.known and not widths.is_constant:
        raise Unsupported("padding that is computed, or follows a dynamic axis")
    begin, end = np.broadcast_to(widths.array, (x.rank, 2)).T.tolist()
    fills = np.broadcast_to(np.array(values, float), (x.rank, 2))
    if (fills == fills[0, 0]).all():
        return b.pad(x, begin, end, mode, fills[0, 0])
    for axis, (before, after) in enumerate(fills):
        x = _fill(b, _fill(b, x, axis, begin[axis], 0, before), axis, 0, end[axis], after)
    return x


@ops.register("Tile")
def tile(b: Builder, op: Op) -> Value:
    repeats, x = op.raw("reps"), op.inputs[0]
    x = b.unsqueeze(x, range(len(repeats) - x.rank))
    repeats = [1] * (x.rank - len(repeats)) + repeats
    if not any(isinstance(count, Varying) for count in repeats):
        return b.tile(x, repeats)
    sizes = sizes_of(op)
    return b.op("Tile", x, sizes.vector(b, repeats, op), shape=[sizes.dim(size, op) for size in output_shape(op)])


@ops.register("Repeat")
def repeat(b: Builder, op: Op) -> Value:
    repeats, x = op.raw("repeats"), op.inputs[0]
    x, axis = (x, x.axis(op.integer("axis"))) if op.has("axis") else (b.reshape(x, [-1]), 0)
    if len(repeats) > 1:
        return b.gather(x, b.const(np.repeat(np.arange(len(repeats)), op.integers("repeats")), np.int64), axis)
    spread = b.unsqueeze(x, [axis + 1])
    target = sizes_of(op).vector(b, [*repeats, *[1] * (x.rank - axis - 1)], op)
    shape = [*x.shape[: axis + 1], sizes_of(op).dim(repeats[0], op), *x.shape[axis + 1 :]]
    return reshape_to(b, op, b.op("Expand", spread, target, shape=shape), output_shape(op))
