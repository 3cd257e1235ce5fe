"""Operators that look values up. MXNet's indices are usually floats, whose fractions are cut off."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value
from onnxport_mxnet.ops.table import at_least_1d, dtype_of, ops

_EXACT_IN_FLOAT32 = 2**24


def _within(b: Builder, indices: Value, size: Dim, mode: str = "clip") -> Value:
    """int64 indices from 0 to below `size`. Others are clipped, or wrap round."""
    if mode != "wrap" and indices.dtype == np.float32 and isinstance(size, int) and size <= _EXACT_IN_FLOAT32:
        return b.cast(b.clip(indices, 0, size - 1), np.int64)
    indices, count = b.cast(indices, np.int64), b.squeeze(b.shape_tensor([size]), [0])
    if mode == "wrap":
        rest = b.sub(indices, b.mul(b.div(indices, count), count))
        return b.where(b.compare(rest, "<", 0), b.add(rest, count), rest)
    return b.where(b.compare(indices, "<", 0), 0, b.where(b.compare(indices, "<", count), indices, b.sub(count, 1)))


@ops.register("Embedding", "_contrib_SparseEmbedding")
def embedding(b: Builder, op: Op) -> Value:
    """An index outside the table is clipped."""
    op.ignore("dtype", "sparse_grad", "deterministic")
    shape = (op.integer("input_dim"), op.integer("output_dim"))
    indices, table = op.take(2)
    if table.shape != shape:
        raise InvalidNode(f"the weights {table} are not a table of {shape[0]} by {shape[1]}")
    return b.gather(table, _within(b, indices, shape[0]))


@ops.register("take")
def take(b: Builder, op: Op) -> Value:
    """Where `mode=raise` would stop MXNet, the index wraps round."""
    axis, mode = op.integer("axis", 0), op.choice("mode", ("clip", "wrap", "raise"))
    x, indices = op.take(2)
    return b.gather(x, _within(b, indices, x.shape[x.axis(axis)], "clip" if mode == "clip" else "wrap"), axis)


@ops.register("pick", "choose_element_0index", "batch_take")
def pick(b: Builder, op: Op) -> Value:
    axis, keep, mode = op.integer("axis", -1), op.flag("keepdims", False), op.choice("mode", ("clip", "wrap"))
    x, indices = op.take(2)
    axis = x.axis(axis)
    shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    indices = b.reshape(_within(b, indices, x.shape[axis], mode), shape)
    picked = b.op("GatherElements", x, indices, axis=axis, shape=shape)
    return picked if keep else at_least_1d(b, b.squeeze(picked, [axis]))


@ops.register("gather_nd")
def gather_nd(b: Builder, op: Op) -> Value:
    x, indices = op.take(2)
    if indices.size(0) > x.rank:
        raise InvalidNode(f"the indices {indices} address more axes than {x} has")
    shape = [*indices.shape[1:], *x.shape[indices.size(0) :]]
    return at_least_1d(b, b.op("GatherND", x, b.move_axis(b.cast(indices, np.int64), 0, -1), shape=shape))


@ops.register("one_hot")
def one_hot(b: Builder, op: Op) -> Value:
    """An index out of range gives a row with nothing on."""
    depth, dtype, on, off = op.integer("depth"), dtype_of(op), op.number("on_value", 1), op.number("off_value", 0)
    (indices,) = op.take(1)
    is_on = b.compare(b.unsqueeze(b.cast(indices, np.int64), [-1]), "==", b.positions(depth))
    return b.cast(is_on if (on, off) == (1, 0) else b.where(is_on, on, off), dtype)
