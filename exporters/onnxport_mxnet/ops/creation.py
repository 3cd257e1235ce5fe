"""Operators that make a tensor from a shape."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, SourceNode, Unsupported, Value, require_size
from onnxport_mxnet.ops.shaping import product
from onnxport_mxnet.ops.table import Context, dtype_of, ops, plain_inputs

_FILLS = ("_zeros", "_ones", "_full", "_zeros_without_dtype")
_NUMPY_FILLS = ("_npi_zeros", "_npi_ones")


def has_open_size(node: SourceNode) -> bool:
    shape = node.attributes.get("shape")
    return node.type in (*_FILLS, *_NUMPY_FILLS) and isinstance(shape, list) and (0 in shape or -1 in shape)


@ops.register(*_FILLS, *_NUMPY_FILLS)
def fill(b: Builder, op: Op) -> Value:
    """A size of 0 is taken from what the fill is combined with, as for the first state of a recurrent network."""
    shape = op.integers("shape", ())
    if not shape and not op.context(Context).is_numpy:
        raise Unsupported("it has no shape")
    value = op.number("value") if op.type == "_full" else float(op.type.endswith("_ones"))
    dtype = np.dtype(np.float32) if op.raw("dtype", -1) == -1 else dtype_of(op)
    return b.full([max(size, 1) for size in shape], b.const(value, dtype).array.item(), dtype)


@ops.register("zeros_like", "ones_like")
def fill_like(b: Builder, op: Op) -> Value:
    (x,) = plain_inputs(op, 1)
    return b.full(x.shape, op.type == "ones_like", x.dtype)


def _steps(b: Builder, op: Op, start: float, count: Dim) -> Value:
    """`count` values, in which each step is repeated."""
    repeats = op.integer("repeat", 1)
    if repeats < 1:
        raise InvalidNode("repeat must be positive")
    steps = b.positions(count)
    if repeats > 1:
        steps = b.const(steps.array // repeats) if steps.is_constant else b.div(steps, repeats)
    return b.add(b.mul(b.cast(steps, np.float32), op.number("step", 1)), start)


@ops.register("_arange", "_npi_arange")
def arange(b: Builder, op: Op) -> Value:
    """With `infer_range`, it must first be combined element by element with a tensor of its length."""
    start, step, dtype = op.number("start", 0), op.number("step", 1), dtype_of(op)
    if op.flag("infer_range", False) and not op.has("stop"):
        if not op.inputs:
            raise Unsupported("infer_range, where no tensor of the same length is at hand")
        return b.cast(_steps(b, op, start, product(b, op.inputs[0].shape)), dtype)
    start, stop = (start, op.number("stop")) if op.has("stop") else (0, start)
    if not step or not 0 < (stop - start) / step < math.inf:
        raise InvalidNode(f"there is no range from {start} to {stop} in steps of {step}")
    count = require_size([math.ceil((stop - start) / step), op.integer("repeat", 1)], "a range")
    return b.cast(_steps(b, op, start, count), dtype)


@ops.register("_contrib_arange_like")
def arange_like(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    shape = [x.shape[x.axis(op.integer("axis"))]] if op.has("axis") else x.shape
    return b.reshape(b.cast(_steps(b, op, op.number("start", 0), product(b, shape)), x.dtype), shape)


@ops.register("shape_array", "size_array")
def shape_array(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    return b.shape_tensor(x.shape if op.type == "shape_array" else [product(b, x.shape)])
