"""Reductions and sorting."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Reduction, Unsupported, Value
from onnxport_mxnet.ops.table import at_least_1d, dtype_of, numpy_names, ops

_REDUCTIONS: dict[str, Reduction] = {
    "sum": "Sum",
    "sum_axis": "Sum",
    "nansum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "nanprod": "Prod",
    "max": "Max",
    "max_axis": "Max",
    "min": "Min",
    "min_axis": "Min",
}


def _reduce(b: Builder, op: Op, kind: Reduction, x: Value) -> Value:
    given, keep, exclude = op.integers("axis", ()), op.flag("keepdims", False), op.flag("exclude", False)
    named = {x.axis(axis) for axis in given}
    axes = [axis for axis in range(x.rank) if not named or (axis in named) != exclude]
    return at_least_1d(b, b.reduce(kind, x, axes, keep=keep))


@ops.register(*_REDUCTIONS)
def reduction(b: Builder, op: Op) -> Value:
    """A full reduction has the shape (1,)."""
    (x,) = op.take(1)
    if op.type.startswith("nan"):
        x = b.where(b.op("IsNaN", x), 0 if op.type == "nansum" else 1, x)
    return _reduce(b, op, _REDUCTIONS[op.type], x)


@ops.register("norm")
def norm(b: Builder, op: Op) -> Value:
    order = op.integer("ord", 2)
    if order not in (1, 2):
        raise InvalidNode("ord must be 1 or 2")
    (x,) = op.take(1)
    return b.cast(_reduce(b, op, "L1" if order == 1 else "L2", x), dtype_of(op, x.dtype, "out_dtype"))


@ops.register("argmax", "argmin", "argmax_channel")
def arg(b: Builder, op: Op) -> Value:
    """The index has the input's type."""
    keep = op.flag("keepdims", False)
    (x,) = op.take(1)
    if op.type != "argmax_channel" and not op.has("axis"):
        raise Unsupported("it has no axis, which MXNet itself does not support")
    index = b.arg("Min" if op.type == "argmin" else "Max", x, op.integer("axis", -1), keep=keep)
    return at_least_1d(b, b.cast(index, x.dtype))


@ops.register("cumsum", *numpy_names("cumsum"))
def cumulative_sum(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    x = b.cast(x if op.has("axis") else b.reshape(x, [-1]), dtype_of(op, x.dtype))
    return b.op("CumSum", x, b.const(x.axis(op.integer("axis", 0)), np.int64))


@ops.register("topk", "sort", "argsort")
def top_k(b: Builder, op: Op) -> list[Value]:
    """Equal values keep their order."""
    is_top = op.type == "topk"
    wanted = op.choice("ret_typ", ("indices", "value", "both", "mask")) if is_top else op.type
    count, ascends, dtype = op.integer("k", 1) if is_top else 0, op.flag("is_ascend", not is_top), dtype_of(op)
    (x,) = op.take(1)
    flat, axis = (b.reshape(x, [-1]), 0) if op.raw("axis", -1) is None else (x, x.axis(op.integer("axis", -1)))
    values, indices = b.top_k(b.op("Neg", flat) if ascends else flat, count if count > 0 else flat.shape[axis], axis)
    if wanted == "mask":
        ones, zeros = b.full(indices.shape, 1, x.dtype), b.full(flat.shape, 0, x.dtype)
        return [b.reshape(b.op("ScatterElements", zeros, indices, ones, axis=axis), x.shape)]
    if wanted in ("indices", "argsort"):
        return [b.cast(indices, dtype)]
    return [b.op("Neg", values) if ascends else values, b.cast(indices, dtype)]
