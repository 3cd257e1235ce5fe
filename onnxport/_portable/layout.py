"""Rules for operators that move data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onnxport._base.dims import Dim
from onnxport._portable.call import Call, rule
from onnxport.graph._builder import Builder
from onnxport.graph._values import Unsupported, Value

TO_THE_END = 2**31 - 1
"""A larger end overflows."""
_MOST_COPIES = 1024
_MOST_ZEROS = 1 << 20


def cut(b: Builder, x: Value, axis: int, start: int, end: int) -> Value:
    """One axis at a time, and with the end counted from the back: a positive one may be taken for the very end."""
    size, length = x.shape[axis], None
    if isinstance(size, int):
        taken = range(size)[start:end]
        if not taken:
            raise Unsupported("an empty slice")
        start, end, length = taken.start, taken.stop - size or TO_THE_END, len(taken)
    start, end = max(start, -TO_THE_END), min(end, TO_THE_END)
    if (start, end) == (0, TO_THE_END):
        return x
    length = 1 if (start, end) in ((0, 1), (-1, TO_THE_END)) else length
    shape = [*x.shape[:axis], length, *x.shape[axis + 1 :]]
    return b.op("Slice", x, starts=[start], ends=[end], axes=[axis], shape=shape)


def crop(b: Builder, x: Value, begin: list[int], end: list[int]) -> Value:
    """Take these amounts off the last axes."""
    for axis, (low, high) in enumerate(zip(begin, end, strict=True), x.rank - len(begin)):
        x = cut(b, x, axis, low, -high or TO_THE_END)
    return x


@rule("Slice")
def slice_by_axis(b: Builder, call: Call) -> Value:
    x, starts = call.x, call.get("starts")
    for axis, start, end in zip(call.get("axes", range(len(starts))), starts, call.get("ends"), strict=True):
        x = cut(b, x, x.axis(axis), start, end)
    return x


@rule("Split")
def split_as_slices(b: Builder, call: Call) -> list[Value]:
    axis = call.x.axis(call.get("axis", 0))
    sizes = call.get("split") or [call.x.size(axis) // call.output_count] * call.output_count
    bounds = itertools.accumulate(sizes, initial=0)
    return [cut(b, call.x, axis, start, end) for start, end in itertools.pairwise(bounds)]


@rule("Flatten")
def flatten_as_reshape(b: Builder, call: Call) -> Value:
    """Only `axis=1` is read."""
    return b.flatten(call.x, call.get("axis", 1))


@rule("Squeeze")
def squeeze_as_reshape(b: Builder, call: Call) -> Value:
    x = call.x
    axes = call.get("axes") or [axis for axis in range(x.rank) if x.size(axis) == 1]
    gone = {x.axis(axis) for axis in axes}
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])


@rule("Dropout")
def no_dropout(b: Builder, call: Call) -> Value:
    return call.x


@rule("Concat")
def concat_from_the_front(b: Builder, call: Call) -> list[Value]:
    """Negative axes came later."""
    return call.copy(b, axis=call.x.axis(call.get("axis")))


@rule("Gather")
def gather_early_axis(b: Builder, call: Call) -> Value:
    """Only axes 0 and 1 are read, with indices that are neither scalar nor negative."""
    x, indices = call.inputs
    axis = x.axis(call.get("axis", 0))
    if indices.is_constant and indices.rank == 0:
        index = int(indices.array)
        return b.reshape(cut(b, x, axis, index, index + 1 or TO_THE_END), [*x.shape[:axis], *x.shape[axis + 1 :]])
    if indices.is_constant and indices.array.min(initial=0) < 0:
        indices = b.folded(indices, indices.array % x.size(axis))
    if axis > 1 and indices.rank == 1:
        return b.move_axis(b.gather(b.move_axis(x, axis, 1), indices, 1), 1, axis)
    return b.gather(x, indices, axis)


@rule("Pad")
def pad_last_two_axes(b: Builder, call: Call) -> Value:
    """Only the last two of four axes can be padded, and never by a negative amount."""
    pads, rank = call.get("pads"), call.x.rank
    x = crop(b, call.x, [max(-pad, 0) for pad in pads[:rank]], [max(-pad, 0) for pad in pads[rank:]])
    begin, end = [max(pad, 0) for pad in pads[:rank]], [max(pad, 0) for pad in pads[rank:]]
    if rank not in (3, 4) or begin[0] or end[0]:
        raise Unsupported("padding the batch, or another rank")
    mode, value = call.get("mode", b"constant"), call.get("value")

    def padded(y: Value, low: list[int], high: list[int]) -> Value:
        if mode == b"edge":
            return _repeat_edges(b, y, low, high)
        return b.op("Pad", y, mode=mode, value=value, pads=[0, 0, *low, 0, 0, *high]) if any(low + high) else y

    if rank == 3:
        y = padded(b.unsqueeze(x, [1]), begin[1:], end[1:])
        return b.reshape(y, [y.shape[0], *y.shape[2:]])
    x = padded(x, begin[2:], end[2:])
    if begin[1] or end[1]:
        x = b.move_axis(padded(b.move_axis(x, 1, 3), [0, begin[1]], [0, end[1]]), 3, 1)
    return x


def _repeat_edges(b: Builder, x: Value, begin: list[int], end: list[int]) -> Value:
    for axis, low, high in zip((2, 3), begin, end, strict=True):
        x = b.concat([cut(b, x, axis, 0, 1)] * low + [x] + [cut(b, x, axis, -1, TO_THE_END)] * high, axis)
    return x


@rule("Upsample")
def upsample_by_repeating(b: Builder, call: Call) -> Value:
    """Nearest-neighbour by whole factors: each axis gets a new one behind it, filled with copies."""
    x, scales = call.x, call.inputs[1].array
    if call.get("mode", b"nearest") != b"nearest" or (scales % 1).any() or scales.max() > _MOST_COPIES:
        raise Unsupported("not a plain repetition")
    for axis, factor in enumerate(map(int, scales)):
        if factor > 1:
            copies = b.concat([b.unsqueeze(x, [axis + 1])] * factor, axis + 1)
            x = b.reshape(copies, [*x.shape[:axis], x.size(axis) * factor, *x.shape[axis + 1 :]])
    return x


@rule("Tile")
def tile_as_concat(b: Builder, call: Call) -> Value:
    x, repeats = call.x, call.inputs[1].array.tolist()
    if max(repeats, default=1) > _MOST_COPIES:
        raise Unsupported("too many copies")
    for axis, count in enumerate(repeats):
        x = b.concat([x] * count, axis)
    return x


def expand(b: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    """By adding zeros. For a dynamic batch they are made from an input of the model, which has that batch."""
    sizes = [dim if isinstance(dim, int) else 1 for dim in dims]
    if x.dtype != np.float32 or list(dims[1:]) != sizes[1:]:
        raise Unsupported("not float32, or dynamic beyond the batch")
    if math.prod(sizes) > _MOST_ZEROS:
        raise Unsupported("too large")
    y = b.add(x, b.full(sizes, 0)) if len(sizes) > x.rank or math.prod(sizes) > 1 else x
    if list(dims) == sizes:
        return y
    for source in b.inputs:
        if source.dtype == np.float32 and source.shape[:1] == (dims[0],):
            zeros = b.clip(b.reduce("Max", source, range(1, source.rank)), 0, 0)
            return b.add(b.reshape(zeros, [dims[0], *[1] * (len(dims) - 1)]), y)
    raise Unsupported("no input has this batch")


@rule("DepthToSpace")
def depth_to_space(b: Builder, call: Call) -> Value:
    block, batch, (channels, height, width) = call.get("blocksize"), call.x.shape[0], call.x.sizes(1)
    blocks = b.reshape(call.x, [batch, block, block, channels // block**2, height, width])
    return b.reshape(b.transpose(blocks, [0, 3, 4, 1, 5, 2]), [batch, -1, height * block, width * block])


@rule("SpaceToDepth")
def space_to_depth(b: Builder, call: Call) -> Value:
    block, batch, (channels, height, width) = call.get("blocksize"), call.x.shape[0], call.x.sizes(1)
    blocks = b.reshape(call.x, [batch, channels, height // block, block, width // block, block])
    return b.reshape(b.transpose(blocks, [0, 3, 5, 1, 2, 4]), [batch, -1, height // block, width // block])
