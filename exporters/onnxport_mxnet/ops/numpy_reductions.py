"""NumPy mode's reductions. A full one gives a scalar."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Builder, Op, Reduction, Unsupported, Value
from onnxport_mxnet.ops.shaping import product
from onnxport_mxnet.ops.table import dtype_of, numpy_names, ops, stem_of

_KINDS: dict[str, Reduction] = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "any": "Max", "all": "Min"}
_FROBENIUS, _FLATTENED = 1, -2


def _operands(op: Op) -> tuple[Value, list[int], bool]:
    """The input, the axes to reduce, and whether to keep them."""
    keep, (x,) = op.flag("keepdims", False), op.take(1)
    return x, op.integers("axis") if op.has("axis") else list(range(x.rank)), keep


def _as_float(b: Builder, op: Op, x: Value) -> Value:
    return b.cast(x, dtype_of(op, x.dtype if x.dtype.kind == "f" else np.float32))


@ops.register(*numpy_names(*_KINDS))
def reduction(b: Builder, op: Op) -> Value:
    stem, (x, axes, keep) = stem_of(op), _operands(op)
    if stem in ("any", "all"):
        return b.cast(b.reduce(_KINDS[stem], b.cast(b.cast(x, np.bool_), np.float32), axes, keep=keep), np.bool_)
    return b.reduce(
        _KINDS[stem], b.cast(x, dtype_of(op, np.int64 if x.dtype == np.bool_ else x.dtype)), axes, keep=keep
    )


@ops.register("_npi_mean")
def mean(b: Builder, op: Op) -> Value:
    x, axes, keep = _operands(op)
    return b.reduce("Mean", _as_float(b, op, x), axes, keep=keep)


@ops.register("_npi_var", "_npi_std")
def spread(b: Builder, op: Op) -> Value:
    lost, (x, axes, keep) = op.integer("ddof", 0), _operands(op)
    x = _as_float(b, op, x)
    count = b.combine_sizes(product(b, [x.shape[x.axis(axis)] for axis in axes]), "Sub", lost)
    squares = b.reduce("SumSquare", b.sub(x, b.reduce("Mean", x, axes)), axes, keep=keep)
    variance = b.div(squares, b.cast(b.squeeze(b.shape_tensor([count]), [0]), x.dtype))
    return variance if op.type == "_npi_var" else b.op("Sqrt", variance)


@ops.register("_npi_norm")
def norm(b: Builder, op: Op) -> Value:
    """The norms of vectors, and the Frobenius norm of matrices."""
    order, kind, (x, axes, keep) = op.number("ord", 2), op.integer("flag", -1), _operands(op)
    if (len(axes) > 1 and kind not in (_FROBENIUS, _FLATTENED)) or not 0 < order < math.inf:
        raise Unsupported("a norm that needs singular values, or whose order is not a positive number")
    if order in (1, 2):
        return b.reduce("L1" if order == 1 else "L2", x, axes, keep=keep)
    return b.pow(b.reduce("Sum", b.pow(b.op("Abs", x), order), axes, keep=keep), 1 / order)


@ops.register("_npi_argmax", "_npi_argmin")
def arg(b: Builder, op: Op) -> Value:
    """The index is an int64."""
    keep, (x,) = op.flag("keepdims", False), op.take(1)
    flat = x if op.has("axis") else b.reshape(x, [-1])
    flat = b.cast(flat, np.float32) if x.dtype == np.bool_ else flat
    index = b.arg("Max" if op.type == "_npi_argmax" else "Min", flat, op.integer("axis", 0), keep=keep)
    return b.reshape(index, [1] * x.rank) if keep and not op.has("axis") else index
