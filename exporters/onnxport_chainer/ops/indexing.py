"""Picking elements: subscripts, flips and lookups."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxport.graph import Builder, Op, Unsupported, Value
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Size, Varying, combine, cut, input_shape


@ops.register("GetItem")
def get_item(b: Builder, op: Op) -> Value:
    """Slices, integers, `None`, `...` and arrays of indices. A mask must be a constant."""
    x, shape = op.inputs[0], input_shape(op)
    items = _subscripts(b, op)
    taken = sum(item is not None and item != "..." for item in items)
    where = items.index("...") if "..." in items else len(items)
    has_arrays = any(isinstance(item, Value) for item in items)
    is_picked = [isinstance(item, Value) or (has_arrays and isinstance(item, int | Varying)) for item in items]
    adjacent = "TF" not in "".join("FT"[flag] for flag in is_picked).rstrip("F")
    items[where : where + 1] = [slice(None)] * (len(shape) - taken)
    x = b.unsqueeze(x, [axis for axis, item in enumerate(items) if item is None])
    sizes = iter(shape)
    cuts, picks = {}, {}
    for axis, item in enumerate(items):
        size = 1 if item is None else next(sizes)
        if isinstance(item, slice):
            ends = [_from_an_end(end, size) for end in (item.start, item.stop)]
            if any(isinstance(end, Varying) for end in ends) and item.step in (None, 1):
                start, stop = (combine(lambda a, z, n, i=i: slice(a, z).indices(n)[i], *ends, size) for i in (0, 1))
                x = cut(b, op, x, axis, start, stop)
            else:
                cuts[axis] = slice(*(None if part is None else int(part) for part in (*ends, item.step)))
        elif item is not None:
            picks[axis] = item if isinstance(item, Value) else b.const(int(_from_an_end(item, size)), np.int64)
    x = b.slice(x, cuts)
    if has_arrays:
        return _pick_together(b, x, picks, adjacent)
    for axis in reversed(picks):
        x = _pick(b, x, int(picks[axis].array), axis)
    return x


def _subscripts(b: Builder, op: Op) -> list[Any]:
    """Each is None, "...", a slice, a size or a tensor of indices."""
    items: list[Any] = []
    for item in op.raw("slices"):
        if isinstance(item, dict) and "slice" in item:
            items.append(slice(*(_plain(op, part) for part in item["slice"])))
        elif isinstance(item, dict | list):
            index = op.inputs[item["input"]] if isinstance(item, dict) else b.const(_whole_numbers(item))
            items += [b.const(part) for part in np.nonzero(index.array)] if index.dtype == bool else [index]
        elif isinstance(item, bool):
            raise Unsupported("True or False as a subscript")
        else:
            items.append(item)
    return items


def _plain(op: Op, end: Any) -> Any:
    return int(op.inputs[end["input"]].array) if isinstance(end, dict) else end


def _whole_numbers(item: Any) -> Any:
    if isinstance(item, dict):
        raise Unsupported("a list of arrays as one subscript")
    return (
        [_whole_numbers(part) for part in item]
        if isinstance(item, list)
        else item
        if item is True or item is False
        else int(item)
    )


def _from_an_end(index: Any, size: Size) -> Any:
    """An index such as `len(x) - 1` as a negative one. `len(x)` itself is the end."""
    distance = combine(int.__sub__, index, size) if isinstance(index, Varying) else None
    if isinstance(distance, int) and min(index.values) >= 0:
        return distance if distance < 0 else 2**62
    return index


def _pick(b: Builder, x: Value, index: int, axis: int) -> Value:
    """Gather took no negative index at first."""
    size = x.shape[axis]
    if index >= 0 or isinstance(size, int):
        return b.gather(x, b.const(index if index >= 0 else index + int(size), np.int64), axis)
    return b.squeeze(b.slice(x, {axis: slice(index, index + 1 or None)}), [axis])


def _wrapped(b: Builder, index: Value, x: Value, axis: int) -> Value:
    """The indices as int64, with negative ones counted from the end."""
    index, size = b.cast(index, np.int64), x.shape[axis]
    if index.is_constant and (isinstance(size, int) or (index.array >= 0).all()):
        return b.const(index.array % size if isinstance(size, int) else index.array)
    is_negative = b.cast(b.compare(index, "<", 0), np.int64)
    return b.add(index, b.mul(is_negative, _length(b, x, axis)))


def _length(b: Builder, x: Value, axis: int) -> Value:
    return b.squeeze(b.shape_tensor([x.shape[axis]]), [0])


def _pick_together(b: Builder, x: Value, picks: dict[int, Value], adjacent: bool) -> Value:
    """NumPy's advanced indexing: the indices broadcast, and their axes come first unless they were adjacent."""
    axes = list(picks)
    flat = _wrapped(b, picks[axes[0]], x, axes[0])
    for axis in axes[1:]:
        step = _length(b, x, axis)
        scaled = b.const(flat.array * step.array) if flat.is_constant and step.is_constant else b.mul(flat, step)
        flat = b.add(scaled, _wrapped(b, picks[axis], x, axis))
    first = axes[0] if adjacent else 0
    rest = [axis for axis in range(x.rank) if axis not in picks]
    x = b.transpose(x, [*rest[:first], *axes, *rest[first:]])
    if len(axes) > 1:
        x = b.reshape(x, [*x.shape[:first], -1, *x.shape[first + len(axes) :]])
    return b.gather(x, flat, first)


@ops.register("Flip", "FlipLR", "FlipUD")
def flip(b: Builder, op: Op) -> Value:
    axis = op.integer("axis") if op.type == "Flip" else int(op.type == "FlipLR")
    return b.slice(op.inputs[0], {axis: slice(None, None, -1)})


@ops.register("Permutate")
def permutate(b: Builder, op: Op) -> Value:
    """The inverse needs constant indices."""
    op.ignore("indices")
    axis, inverse = op.integer("axis"), op.flag("inv")
    x, indices = op.inputs
    return b.gather(x, b.const(np.argsort(indices.array)) if inverse else indices, max(axis, 0))


@ops.register("SelectItem")
def select_item(b: Builder, op: Op) -> Value:
    x, labels = op.inputs
    classes = b.const(np.arange(x.size(1)), np.int64)
    chosen = b.compare(b.unsqueeze(_wrapped(b, labels, x, 1), [1]), "==", classes)
    return b.reduce("Sum", b.where(chosen, x, 0), [1], keep=False)


@ops.register("Diagonal")
def diagonal(b: Builder, op: Op) -> Value:
    x = op.inputs[0]
    axes = [x.axis(op.integer("axis1")), x.axis(op.integer("axis2"))]
    rows, columns = x.size(axes[0]), x.size(axes[1])
    cells = np.arange(rows * columns).reshape(rows, columns).diagonal(op.integer("offset"))
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    return b.gather(b.reshape(x, [*x.shape[:-2], rows * columns]), b.const(cells, np.int64), -1)


@ops.register("EmbedIDFunction")
def embed_id(b: Builder, op: Op) -> Value:
    """`ignore_label` gives zeros."""
    words, table = op.inputs
    if not op.has("ignore_label"):
        return b.gather(table, words)
    words = b.cast(words, np.int64) if words.dtype.itemsize < 4 else words
    known = b.compare(words, "!=", op.integer("ignore_label"))
    vectors = b.gather(table, b.mul(words, b.cast(known, words.dtype)))
    return b.mul(vectors, b.unsqueeze(b.cast(known, table.dtype), [-1]))
