"""NumPy's own functions, which a model applies to `.array`. Chainer makes `F.sign` and the like of them too.

Each node has the `dtype` of NumPy's result. Masks and small integers are computed as int32, which ONNX takes
everywhere, and cast back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from onnxport.graph import Builder, Op, Reduction, Value
from onnxport_chainer.ops import arithmetic
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Varying, sizes_of

_RELATIONS: dict[str, Literal["==", "!=", "<", "<=", ">", ">="]] = {
    "numpy.equal": "==",
    "numpy.not_equal": "!=",
    "numpy.less": "<",
    "numpy.less_equal": "<=",
    "numpy.greater": ">",
    "numpy.greater_equal": ">=",
}
_LOGIC = {"numpy.logical_and": "And", "numpy.logical_or": "Or", "numpy.logical_xor": "Xor", "numpy.logical_not": "Not"}
_REDUCTIONS: dict[str, Reduction] = {f"numpy.{kind.lower()}": kind for kind in ("Sum", "Mean", "Max", "Min", "Prod")}


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return dtype
    return np.dtype(np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64)


def _result_type(op: Op) -> np.dtype[Any]:
    return np.dtype(op.text("dtype"))


def _is_float(x: Value) -> bool:
    return x.dtype.kind == "f"


def _less(b: Builder, x: Value, y: Value | float) -> Value:
    return b.compare(x, "<", y)


def _remainder(b: Builder, x: Value, y: Value) -> Value:
    """With the sign of the divisor."""
    rest = b.op("Mod", x, y, fmod=1) if _is_float(x) else b.sub(x, b.mul(b.div(x, y), y))
    signs_differ = b.op("Xor", _less(b, rest, 0), _less(b, y, 0))
    return b.where(b.op("And", signs_differ, b.compare(rest, "!=", 0)), b.add(rest, y), rest)


def _floor_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(b.sub(x, _remainder(b, x, y)), y)
    return b.op("Floor", b.add(quotient, 0.5)) if _is_float(x) else quotient


def _power(b: Builder, x: Value, y: Value) -> Value:
    return b.pow(x, y) if _is_float(x) else b.pow(b.cast(x, np.float64), b.cast(y, np.float64))


def _rounding(kind: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.op(kind, x) if _is_float(x) else x


def _onnx(kind: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.op(kind, x)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": Builder.add,
    "subtract": Builder.sub,
    "multiply": Builder.mul,
    "divide": Builder.div,
    "power": _power,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "maximum": lambda b, x, y: b.maximum(x, y) if _is_float(x) else b.where(_less(b, x, y), y, x),
    "minimum": lambda b, x, y: b.minimum(x, y) if _is_float(x) else b.where(_less(b, x, y), x, y),
    "arctan2": arithmetic.angle,
    "square": lambda b, x: b.mul(x, x),
    "reciprocal": lambda b, x: b.div(1, x),
    "log2": lambda b, x: b.div(b.op("Log", x), math.log(2)),
    "log10": lambda b, x: b.div(b.op("Log", x), math.log(10)),
    "log1p": arithmetic.precise_log1p,
    "expm1": arithmetic.precise_expm1,
    "trunc": lambda b, x: b.mul(b.op("Sign", x), b.op("Floor", b.op("Abs", x))) if _is_float(x) else x,
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "rint": _rounding("Round"),
    "negative": _onnx("Neg"),
    "absolute": _onnx("Abs"),
    "arctan": _onnx("Atan"),
    **{kind.lower(): _onnx(kind) for kind in ("Sign", "Sqrt", "Exp", "Log", "Tanh", "Sin", "Cos")},
}
ELEMENTWISE = frozenset(f"numpy.{name}" for name in _ARITHMETIC)


@ops.register(*sorted(ELEMENTWISE))
def elementwise(b: Builder, op: Op) -> Value:
    """With NumPy's types and broadcasting."""
    result = _result_type(op)
    dtype = _working_type(result)
    operands = [b.cast(value, dtype) for value in op.inputs]
    for position, side in enumerate(("left", "right")):
        if op.has(side):
            number = op.raw(side)
            value = sizes_of(op).number(b, number, op) if isinstance(number, Varying) else b.const(number, dtype)
            operands.insert(position, b.cast(value, dtype))
    return b.cast(_ARITHMETIC[op.type.removeprefix("numpy.")](b, *operands), result)


@ops.register(*_RELATIONS)
def comparison(b: Builder, op: Op) -> Value:
    op.ignore("dtype")
    computed = [value.dtype for value in op.inputs if not (value.is_constant and value.rank == 0)]
    dtype = np.result_type(*computed or [value.dtype for value in op.inputs])
    if dtype.kind != "f" and any(map(_is_float, op.inputs)):
        dtype = np.dtype(np.float32)
    left, right = (b.cast(value, _working_type(dtype)) for value in op.inputs)
    return b.compare(left, _RELATIONS[op.type], right)


@ops.register(*_LOGIC)
def logic(b: Builder, op: Op) -> Value:
    """Also `&`, `|`, `^` and `~` on masks."""
    op.ignore("dtype")
    return b.op(_LOGIC[op.type], *(b.cast(value, np.bool_) for value in op.inputs))


@ops.register("numpy.isnan", "numpy.isinf", "numpy.isfinite")
def classify(b: Builder, op: Op) -> Value:
    op.ignore("dtype")
    x = op.inputs[0] if _is_float(op.inputs[0]) else b.cast(op.inputs[0], np.float32)
    is_nan, is_infinite = b.op("IsNaN", x), b.compare(b.op("Abs", x), ">", float(np.finfo(x.dtype).max))
    if op.type == "numpy.isfinite":
        return b.op("Not", b.op("Or", is_nan, is_infinite))
    return is_nan if op.type == "numpy.isnan" else is_infinite


@ops.register("numpy.where")
def where(b: Builder, op: Op) -> Value:
    """Also an assignment through a mask."""
    condition, *choices = op.inputs
    result = _result_type(op)
    return b.cast(b.where(condition, *(b.cast(value, _working_type(result)) for value in choices)), result)


@ops.register(*_REDUCTIONS)
def reduce(b: Builder, op: Op) -> Value:
    """`var`, `std`, `linalg.norm` and `count_nonzero` are made of these."""
    result = _result_type(op)
    x = b.cast(op.inputs[0], _working_type(result))
    return b.cast(b.reduce(_REDUCTIONS[op.type], x, op.integers("axis"), keep=op.flag("keepdims")), result)


@ops.register("numpy.any", "numpy.all")
def any_or_all(b: Builder, op: Op) -> Value:
    op.ignore("dtype")
    x = b.cast(b.cast(op.inputs[0], np.bool_), np.int32)
    kind: Reduction = "Max" if op.type == "numpy.any" else "Min"
    return b.cast(b.reduce(kind, x, op.integers("axis"), keep=op.flag("keepdims")), np.bool_)


@ops.register("numpy.argmax", "numpy.argmin")
def arg_extreme(b: Builder, op: Op) -> Value:
    x = b.cast(op.inputs[0], _working_type(op.inputs[0].dtype))
    found = b.arg("Max" if op.type == "numpy.argmax" else "Min", x, op.integer("axis"), keep=False)
    return b.cast(found, _result_type(op))


@ops.register("numpy.cumsum")
def cumulative_sum(b: Builder, op: Op) -> Value:
    result = _result_type(op)
    x = b.cast(op.inputs[0], _working_type(result))
    return b.cast(b.op("CumSum", x, b.const(op.integer("axis"), np.int64)), result)
