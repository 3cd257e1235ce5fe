"""Rules for element-wise operators, normalisation, reductions and products."""

from __future__ import annotations

import functools

import numpy as np

from onnxport._portable.call import Call, rule
from onnxport.graph._builder import Builder
from onnxport.graph._values import Unsupported, Value
from onnxport.graph._windows import Window

_DEFAULTS: dict[str, dict[str, float]] = {
    "BatchNormalization": {"epsilon": 1e-5},
    "LRN": {"alpha": 1e-4, "beta": 0.75, "bias": 1.0},
}
REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


@rule(*_DEFAULTS)
def spell_out_defaults(b: Builder, call: Call) -> list[Value]:
    """A runtime may put its own defaults in place of ONNX's."""
    return call.copy(b, **(_DEFAULTS[call.op_type] | call.attributes))


def _single_number(value: Value, beside: Value) -> float | None:
    single = value.is_constant and value.array.size == 1 and value.rank <= beside.rank
    return float(value.array.item()) if single else None


def _broadcast(b: Builder, value: Value, like: Value) -> Value:
    """`value` at the shape that it has together with `like`. Clip gives zeros even where `like` is infinite."""
    if value.shape == like.shape or (like.is_constant and like.array.size == 1 and like.rank <= value.rank):
        return value
    return b.add(value, b.const(np.zeros_like(like.array)) if like.is_constant else b.clip(like, 0, 0))


@rule("Max", "Min")
def extremes_of_one_shape(b: Builder, call: Call) -> Value:
    """These do not broadcast, and may read past the end of the smaller input."""
    call.require_float32()

    def pair(x: Value, y: Value) -> Value:
        for tensor, other in ((x, y), (y, x)):
            if (bound := _single_number(other, tensor)) is not None:
                return b.clip(tensor, bound, np.inf) if call.op_type == "Max" else b.clip(tensor, -np.inf, bound)
        return b.op(call.op_type, _broadcast(b, x, y), _broadcast(b, y, x))

    return functools.reduce(pair, call.inputs)


@rule("Sum", "Mean")
def sum_as_additions(b: Builder, call: Call) -> Value | list[Value]:
    """These do not broadcast."""
    if len({value.shape for value in call.inputs}) == 1:
        return call.copy(b)
    total = functools.reduce(b.add, call.inputs)
    return b.div(total, len(call.inputs)) if call.op_type == "Mean" else total


@rule("Pow")
def power_of_one_shape(b: Builder, call: Call) -> Value:
    """Pow does not broadcast."""
    call.require_float32()
    x, y = call.inputs
    exponent = _single_number(y, x)
    if exponent == 2:
        return b.mul(x, x)
    if exponent is not None:
        return b.op("Pow", x, b.clip(x, exponent, exponent))
    return b.op("Pow", _broadcast(b, x, y), _broadcast(b, y, x))


@rule("PRelu")
def prelu_from_relus(b: Builder, call: Call) -> Value:
    """The runtimes disagree on how the slope broadcasts."""
    x, slope = call.inputs
    if (alpha := _single_number(slope, x)) is not None:
        call.require_float32()
        return b.op("LeakyRelu", x, alpha=alpha)
    return b.sub(b.op("Relu", x), b.mul(b.op("Relu", b.op("Neg", x)), slope))


@rule("Selu")
def selu_as_elu(b: Builder, call: Call) -> Value | list[Value]:
    """Only the standard constants are read."""
    if not call.attributes:
        return call.copy(b)
    return b.mul(b.op("Elu", call.x, alpha=call.get("alpha", 1.6732632)), call.get("gamma", 1.050701))


@rule("Softmax", "LogSoftmax")
def softmax_along_one_axis(b: Builder, call: Call) -> Value | list[Value]:
    """Some flatten the input from `axis` on, as they should, and some do not. Make the two the same."""
    x = call.x
    axis = x.axis(call.get("axis", 1))
    if all(dim == 1 for dim in x.shape[axis + 1 :]):
        return call.copy(b, axis=axis)
    return b.reshape(b.op(call.op_type, b.reshape(x, [*x.shape[:axis], -1]), axis=axis), x.shape)


@rule("InstanceNormalization")
def instance_norm_from_means(b: Builder, call: Call) -> Value:
    x, scale, bias = call.inputs
    y = b.standardise(x, range(2, x.rank), call.get("epsilon", 1e-5))
    return b.add(b.mul(y, b.align(scale, x.rank, 1)), b.align(bias, x.rank, 1))


@rule("LpNormalization")
def divide_by_norm(b: Builder, call: Call) -> Value:
    """The floor under the norm keeps zeros at zero."""
    call.require_float32()
    norm = b.reduce("L1" if call.get("p") == 1 else "L2", call.x, [call.get("axis", -1)])
    return b.div(call.x, b.clip(norm, 1e-30, np.inf))


@rule(*REDUCTIONS, "ReduceSumSquare")
def spell_out_reduction(b: Builder, call: Call) -> Value:
    """The defaults of `axes` and `keepdims` are misread, and negative axes came later."""
    x, op_type = call.x, call.op_type
    axes = sorted(x.axis(axis) for axis in call.get("axes") or range(x.rank))
    if op_type == "ReduceSumSquare":
        x, op_type = b.mul(x, x), "ReduceSum"
    return b.op(op_type, x, axes=axes or None, keepdims=call.get("keepdims", 1))


@rule("ArgMax", "ArgMin")
def arg_keeping_axis(b: Builder, call: Call) -> Value:
    """The axis may be kept whatever the node says."""
    axis = call.x.axis(call.get("axis", 0))
    y = b.op(call.op_type, call.x, axis=axis, keepdims=1)
    return y if call.get("keepdims", 1) else b.reshape(y, [*y.shape[:axis], *y.shape[axis + 1 :]])


@rule("MatMul")
def matmul_as_conv(b: Builder, call: Call) -> Value:
    """A matrix does not broadcast over a stack of them, and a dynamic batch cannot be merged with another axis."""
    call.require_float32()
    x, matrix = call.inputs
    if x.rank not in (3, 4) or matrix.rank != 2 or any(isinstance(dim, str) for dim in x.shape[1:]):
        raise Unsupported("not a stack of fixed size times a matrix")
    kernel = b.folded(matrix, matrix.array.T[:, :, None, None])
    image = b.move_axis(x if x.rank == 4 else b.unsqueeze(x, [2]), 3, 1)
    y = b.move_axis(b.conv(image, kernel, None, Window([1, 1], [1, 1], [0, 0], [0, 0])), 1, 3)
    return b.reshape(y, [*x.shape[:-1], matrix.size(1)])
