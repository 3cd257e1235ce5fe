"""Element-wise maths, masks and reductions."""

from __future__ import annotations

import functools
import math

import numpy as np

from onnxport.graph import Builder, Op, Reduction, Unsupported, Value
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Varying, input_shape, output_shape, reshape_to, sizes_of

_SAME_NAME = ("Sigmoid", "Tanh", "Neg", "Exp", "Log", "Sqrt", "Erf", "Sin", "Cos", "Tan", "Sinh", "Cosh")
_UNARY = {"ReLU": "Relu", "Absolute": "Abs", "Arcsin": "Asin", "Arccos": "Acos", "Arctan": "Atan", "Arctanh": "Atanh"}
_UNARY |= {name: name for name in _SAME_NAME}
_BINARY = {"Add": Builder.add, "MultiAdd": Builder.add, "Sub": Builder.sub, "Mul": Builder.mul, "Div": Builder.div}
_BINARY |= {"PowVarVar": Builder.pow, "Maximum": Builder.maximum, "Minimum": Builder.minimum}
_CONSTANT_RIGHT = {"AddConstant": Builder.add, "MulConstant": Builder.mul, "PowVarConst": Builder.pow}
_CONSTANT_LEFT = {"SubFromConstant": Builder.sub, "DivFromConstant": Builder.div, "PowConstVar": Builder.pow}
_REDUCTIONS: dict[str, Reduction] = {"Sum": "Sum", "Mean": "Mean", "Max": "Max", "Min": "Min", "Prod": "Prod"}


@ops.register(*_UNARY)
def unary(b: Builder, op: Op) -> Value:
    return b.op(_UNARY[op.type], op.inputs[0])


@ops.register("Fmod")
def fmod(b: Builder, op: Op) -> Value:
    return b.op("Mod", *op.inputs, fmod=1)


@ops.register("Square")
def square(b: Builder, op: Op) -> Value:
    return b.mul(op.inputs[0], op.inputs[0])


@ops.register("Log2", "Log10")
def logarithm(b: Builder, op: Op) -> Value:
    return b.div(b.op("Log", op.inputs[0]), math.log(int(op.type[3:])))


@ops.register("Log1p")
def log1p(b: Builder, op: Op) -> Value:
    """A series keeps it precise near 0."""
    return precise_log1p(b, op.inputs[0])


def precise_log1p(b: Builder, x: Value) -> Value:
    series = b.mul(x, b.add(b.mul(x, b.sub(b.div(x, 3), 0.5)), 1))
    return b.where(b.compare(b.op("Abs", x), "<", 0.015), series, b.op("Log", b.add(x, 1)))


@ops.register("Expm1")
def expm1(b: Builder, op: Op) -> Value:
    """A series keeps it precise near 0."""
    return precise_expm1(b, op.inputs[0])


def precise_expm1(b: Builder, x: Value) -> Value:
    series = b.mul(x, b.add(b.mul(x, b.add(b.div(x, 6), 0.5)), 1))
    return b.where(b.compare(b.op("Abs", x), "<", 0.03), series, b.sub(b.op("Exp", x), 1))


@ops.register("Erfc")
def erfc(b: Builder, op: Op) -> Value:
    return b.sub(1, b.op("Erf", op.inputs[0]))


@ops.register("Ndtr")
def normal_distribution(b: Builder, op: Op) -> Value:
    return b.mul(b.add(b.op("Erf", b.div(op.inputs[0], math.sqrt(2))), 1), 0.5)


@ops.register("Arctan2")
def arctan2(b: Builder, op: Op) -> Value:
    return angle(b, *op.inputs)


def angle(b: Builder, y: Value, x: Value) -> Value:
    at_origin = b.op("And", b.compare(x, "==", 0), b.compare(y, "==", 0))
    acute = b.op("Atan", b.div(y, b.where(at_origin, 1, x)))
    turned = b.where(b.compare(y, "<", 0), b.sub(acute, math.pi), b.add(acute, math.pi))
    return b.where(b.compare(x, "<", 0), turned, acute)


@ops.register("Clip")
def clip(b: Builder, op: Op) -> Value:
    low, high = (op.number(key) if op.has(key) else None for key in ("x_min", "x_max"))
    return b.clip(op.inputs[0], low, high)


def _operands(op: Op) -> list[Value]:
    """Chainer code broadcasts by hand what ONNX broadcasts by itself. One operand must still have the full shape."""
    operands = list(op.inputs)
    for index, value in enumerate(op.inputs):
        others = [i for i, other in enumerate(operands) if i != index and other is op.inputs[i]]
        has_full_shape = any(input_shape(op, i) == output_shape(op) for i in others)
        if has_full_shape and (expand := value.made_by("Expand")):
            operands[index] = expand.inputs[0]
    return operands


@ops.register(*_BINARY)
def binary(b: Builder, op: Op) -> Value:
    if op.type == "Div" and op.inputs[0].dtype.kind != "f":
        raise Unsupported("dividing integers")
    return functools.reduce(functools.partial(_BINARY[op.type], b), _operands(op))


@ops.register(*_CONSTANT_RIGHT, *_CONSTANT_LEFT)
def with_constant(b: Builder, op: Op) -> Value:
    """The constant may follow a dynamic axis, as in `x / len(x)`."""
    x, value = op.inputs[0], op.raw("value")
    if isinstance(value, Varying):
        value = b.cast(sizes_of(op).number(b, value, op), x.dtype)
    elif x.dtype.kind != "f" and not float(value).is_integer():
        raise Unsupported("Chainer would round this constant to an integer: cast the input to float first")
    if op.type in _CONSTANT_LEFT:
        return _CONSTANT_LEFT[op.type](b, value, x)
    return _CONSTANT_RIGHT[op.type](b, x, value)


@ops.register("AbsoluteError", "SquaredError")
def error(b: Builder, op: Op) -> Value:
    difference = b.sub(*op.inputs)
    return b.op("Abs", difference) if op.type == "AbsoluteError" else b.mul(difference, difference)


@ops.register("LinearInterpolate")
def linear_interpolate(b: Builder, op: Op) -> Value:
    share, x, y = op.inputs
    return b.add(b.mul(share, x), b.mul(b.sub(1, share), y))


@ops.register("Where")
def where(b: Builder, op: Op) -> Value:
    """The condition may be an input, a constant or a mask."""
    if op.raw("condition", None) is None:  # before Chainer 6 it was the first input
        return b.where(*op.inputs)
    x, y, condition = op.inputs
    return b.where(condition, x, y)


@ops.register(*_REDUCTIONS, "LogSumExp")
def reduce(b: Builder, op: Op) -> Value:
    axes, keep = op.integers("axis") if op.has("axis") else None, op.flag("keepdims", False)
    x = op.inputs[0]
    kind = _REDUCTIONS.get(op.type, "LogSumExp")
    return b.reduce(kind, x, range(x.rank) if axes is None else axes, keep=keep)


@ops.register("SumTo")
def sum_to(b: Builder, op: Op) -> Value:
    op.ignore("shape")
    x, shape = op.inputs[0], output_shape(op)
    padded = (1,) * (x.rank - len(shape)) + shape
    return reshape_to(b, op, b.reduce("Sum", x, [axis for axis, size in enumerate(padded) if size == 1]), shape)


@ops.register("BatchL2NormSquared")
def batch_l2_norm_squared(b: Builder, op: Op) -> Value:
    x = op.inputs[0]
    return b.reduce("SumSquare", x, range(1, x.rank), keep=False)


def _along_axis(b: Builder, op: Op) -> tuple[Value, int]:
    """With no axis, these functions work on the flattened input."""
    x = op.inputs[0]
    return (x, op.integer("axis")) if op.has("axis") else (b.reshape(x, [-1]), 0)


@ops.register("ArgMax", "ArgMin")
def arg_extreme(b: Builder, op: Op) -> Value:
    """The result is int32."""
    return b.cast(b.arg("Max" if op.type == "ArgMax" else "Min", *_along_axis(b, op), keep=False), np.int32)


@ops.register("Cumsum")
def cumulative_sum(b: Builder, op: Op) -> Value:
    x, axis = _along_axis(b, op)
    return b.op("CumSum", x, b.const(x.axis(axis), np.int64))
