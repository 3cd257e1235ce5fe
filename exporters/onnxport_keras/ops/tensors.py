"""Operators that move data, or make tensors from shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxport.graph import BadAttribute, Builder, InvalidNode, Op, Unsupported, Value, require_nodes
from onnxport_keras.ops.arguments import arguments, as_sizes, dtype_named, operator, tensor, whole_number, whole_numbers
from onnxport_keras.ops.core import one_hot
from onnxport_keras.ops.layout import in_stored_order, reshaped
from onnxport_keras.ops.table import Context


def joined(b: Builder, values: list[Value], axis: int) -> Value:
    if len({x.rank for x in values}) != 1:
        raise InvalidNode(f"{' and '.join(map(str, values[:4]))} differ in their number of axes")
    return in_stored_order(b, values, lambda stored, places: b.concat(stored, places[values[0].axis(axis)]))


def subscript(b: Builder, x: Value, indices: list[Any]) -> Value:
    """Python's `x[indices]`, for numbers, slices, None and an ellipsis."""
    spare = x.rank - sum(index is not None and index is not Ellipsis for index in indices)
    if spare < 0 or sum(index is Ellipsis for index in indices) > 1:
        raise InvalidNode(f"it has too many indices for {x}")
    filled = [part for index in indices for part in ([slice(None)] * spare if index is Ellipsis else [index])]
    taken, cuts = [index for index in filled if index is not None], {}
    for axis, index in enumerate(taken):
        if isinstance(index, slice):
            cuts[axis] = slice(*(n if n is None else whole_number(n) for n in (index.start, index.stop, index.step)))
        elif isinstance(index, list | np.ndarray):
            raise Unsupported("an array of indices")
        else:
            cuts[axis] = slice(number := whole_number(index), number + 1 or None)
    dropped = [axis for axis, index in enumerate(taken) if not isinstance(index, slice)]
    y = in_stored_order(b, [x], lambda stored, places: b.slice(stored[0], {places[n]: cut for n, cut in cuts.items()}))
    kept = [index for index in filled if index is None or isinstance(index, slice)]
    return b.unsqueeze(b.squeeze(y, dropped), [axis for axis, index in enumerate(kept) if index is None])


def _with_sizes(b: Builder, op: Op, x: Value, indices: list[Any]) -> Value:
    """A part of a shape is still known as sizes."""
    y, known = subscript(b, x, indices), op.context(Context).sizes
    if x in known and x.rank == len(indices) == 1 and isinstance(indices[0], int | slice):
        sizes = known[x][indices[0]]
        if not any(isinstance(size, str) for size in (sizes if y.rank else [sizes])):
            return b.const(sizes, x.dtype)
        known[y] = sizes
    return y


@operator("__operators__.getitem", "", "GetItem")
def get_item(b: Builder, op: Op) -> Value:
    """With constant numbers and slices."""
    x, key = arguments(op, "x", key=None, names={"key": "slice_spec"})
    return _with_sizes(b, op, tensor(b, x), key if isinstance(key, list) else [key])


@operator("", "StridedSlice", "")
def strided_slice(b: Builder, op: Op) -> Value:
    x, *bounds = arguments(op, "x", "begin", "end", "strides")
    masks = [op.integer(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    indices: list[Any] = []
    for bit, (start, stop, step) in enumerate(zip(*map(whole_numbers, bounds), strict=False)):
        from_start, to_end, is_ellipsis, is_new, is_single = (mask >> bit & 1 for mask in masks)
        cut = start if is_single else slice(None if from_start else start, None if to_end else stop, step)
        indices.append(Ellipsis if is_ellipsis else None if is_new else cut)
    return _with_sizes(b, op, tensor(b, x), indices)


@operator("compat.v1.shape", "Shape", "")
def shape(b: Builder, op: Op) -> Value:
    x = tensor(b, *arguments(op, "x"))
    sizes = b.cast(b.shape_tensor(x.shape), dtype_named(op.text("out_type", "int32")))
    op.context(Context).sizes[sizes] = x.shape
    return sizes


@operator("reshape", "Reshape", "Reshape")
def reshape(b: Builder, op: Op) -> Value:
    x, sizes = arguments(op, "x", "shape", names={"shape": "newshape"})
    return reshaped(b, tensor(b, x), as_sizes(b, op, sizes))


@operator("compat.v1.transpose", "Transpose", "Transpose")
def transpose(b: Builder, op: Op) -> Value:
    op.ignore("conjugate")
    x, order = arguments(op, "x", perm=None, names={"perm": "axes"})
    x = tensor(b, x)
    return b.transpose(x, range(x.rank)[::-1] if order is None else whole_numbers(order))


@operator("expand_dims", "ExpandDims", "ExpandDims")
def expand_dims(b: Builder, op: Op) -> Value:
    x, axis = arguments(op, "x", "axis")
    return b.unsqueeze(tensor(b, x), whole_numbers(axis))


@operator("compat.v1.squeeze", "Squeeze", "Squeeze")
def squeeze(b: Builder, op: Op) -> Value:
    x, axis = arguments(op, "x", axis=[], names={"axis": "squeeze_dims"})
    x = tensor(b, x)
    return b.squeeze(x, whole_numbers(axis) or [number for number, size in enumerate(x.shape) if size == 1])


def _parts(b: Builder, items: Any) -> list[Value]:
    if not isinstance(items, list) or not items:
        raise BadAttribute("it needs a list of tensors")
    dtype = next((item.dtype for item in items if isinstance(item, Value)), None)
    return [tensor(b, item, dtype) for item in items]


@operator("concat", "ConcatV2", "Concatenate")
def concatenate(b: Builder, op: Op) -> Value:
    items, axis = arguments(op, "values", axis=0)
    return joined(b, _parts(b, items), whole_number(axis))


@operator("stack", "Pack", "Stack")
def stack(b: Builder, op: Op) -> Value:
    items, axis = arguments(op, "values", axis=0)
    parts, along = _parts(b, items), whole_number(axis)
    y = b.concat([b.unsqueeze(part, [along]) for part in parts], along)
    if y.rank == 1 and y.dtype.kind == "i":
        op.context(Context).sizes[y] = as_sizes(b, op, parts)
    return y


@operator("split", "Split SplitV", "Split")
def split(b: Builder, op: Op) -> list[Value]:
    op.ignore("num")
    x, how, axis = arguments(op, "x", how=None, axis=0, names={"how": "num_or_size_splits indices_or_sections"})
    x, count = tensor(b, x), op.integer("num_split", 0)
    along = x.axis(whole_number(axis))
    if how is None or isinstance(how, int):
        require_nodes(count := how or count)
        sizes = [x.size(along) // max(count, 1)] * count
    elif op.type == "ops.Split":
        sizes = np.diff([0, *whole_numbers(how), x.size(along)]).tolist()
    else:
        sizes = [x.size(along) - sum(whole_numbers(how)) - 1 if size == -1 else size for size in whole_numbers(how)]
    order = x.made_by("Transpose")
    places = order.attributes["perm"] if order else range(x.rank)
    parts = b.split(order.inputs[0] if order else x, sizes, places[along])
    return [b.transpose(part, places) for part in parts]


@operator("unstack", "Unpack", "Unstack")
def unstack(b: Builder, op: Op) -> list[Value]:
    op.ignore("num")
    x, axis = tensor(b, *arguments(op, "x")), op.integer("axis", 0)
    require_nodes(x.size(axis))
    return [b.squeeze(part, [axis]) for part in b.split(x, [1] * x.size(axis), axis)]


@operator("tile", "Tile", "Tile")
def tile(b: Builder, op: Op) -> Value:
    x, repeats = arguments(op, "x", "repeats", names={"repeats": "multiples"})
    x, counts = tensor(b, x), as_sizes(b, op, repeats)
    x, counts = b.unsqueeze(x, range(len(counts) - x.rank)), [*[1] * (x.rank - len(counts)), *counts]
    sizes = [b.combine_sizes(size, "Mul", count) for size, count in zip(x.shape, counts, strict=True)]
    return b.op("Tile", x, b.shape_tensor(counts), shape=sizes)


@operator("broadcast_to", "BroadcastTo", "BroadcastTo")
def broadcast(b: Builder, op: Op) -> Value:
    """Keras 3 saves None for a size that stays as it is."""
    x, sizes = arguments(op, "x", "shape")
    x = tensor(b, x)
    if isinstance(sizes, list) and len(sizes) == x.rank and None in sizes:
        return b.expand(x, [old if new is None else whole_number(new) for old, new in zip(x.shape, sizes, strict=True)])
    return b.expand(x, as_sizes(b, op, sizes))


@operator("compat.v1.pad", "Pad PadV2 MirrorPad", "Pad")
def pad(b: Builder, op: Op) -> Value:
    x, amounts, fill = arguments(op, "x", "paddings", constant_values=0, names={"paddings": "pad_width"})
    x, mode, sides = tensor(b, x), op.text("mode", "constant").lower(), whole_numbers(tensor(b, amounts))
    if mode not in ("constant", "reflect", "symmetric") or len(sides) != 2 * x.rank:
        raise Unsupported(f"the mode {mode!r:.20}, or padding that does not name each side")
    if (value := tensor(b, fill).array).size != 1:
        raise Unsupported("several values to pad with")

    def compute(stored: list[Value], places: list[int]) -> Value:
        begin, end = ([sides[2 * places.index(axis) + side] for axis in range(x.rank)] for side in (0, 1))
        return b.pad(stored[0], begin, end, mode, float(value.item()))  # type: ignore[arg-type]

    return in_stored_order(b, [x], compute)


@operator("reverse", "ReverseV2", "Flip")
def reverse(b: Builder, op: Op) -> Value:
    x, axis = arguments(op, "x", "axis")
    x = tensor(b, x)
    axes = [x.axis(number) for number in whole_numbers(axis)]
    return subscript(b, x, [slice(None, None, -1 if number in axes else 1) for number in range(x.rank)])


@operator("compat.v1.gather", "GatherV2", "Take")
def gather(b: Builder, op: Op) -> Value:
    op.ignore("validate_indices")
    x, indices, axis = arguments(op, "x", "indices", axis=None)
    if op.integer("batch_dims", 0) or (axis is None and op.type == "ops.Take"):
        raise Unsupported("batch_dims, or no axis")
    return b.gather(tensor(b, x), tensor(b, indices), 0 if axis is None else whole_number(axis))


@operator("ones_like zeros_like", "OnesLike ZerosLike", "OnesLike ZerosLike")
def filled_like(b: Builder, op: Op) -> Value:
    op.ignore("optimize")
    x, dtype = arguments(op, "x", dtype=None)
    x = tensor(b, x)
    return b.full(x.shape, float("ones" in op.type.lower()), x.dtype if dtype is None else dtype_named(dtype))


@operator("one_hot", "", "OneHot")
def one_hot_operator(b: Builder, op: Op) -> Value:
    op.ignore("sparse")
    ids, depth = arguments(op, "indices", "depth", names={"depth": "num_classes"})
    hot = b.move_axis(one_hot(b, tensor(b, ids), whole_number(depth)), -1, op.integer("axis", -1))
    return b.cast(hot, dtype_named(op.text("dtype", "float32")))
