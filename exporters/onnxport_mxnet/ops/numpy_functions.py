"""NumPy mode's functions of each element. Unlike the older operators, they mix types and give booleans."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Builder, Op, Unsupported, Value
from onnxport_mxnet.ops.arithmetic import FUNCTIONS
from onnxport_mxnet.ops.table import ops, plain_inputs, stem_of

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "true_divide": "div", "mod": "mod", "power": "power"}
_COMPARISONS = {name: name.replace("less", "lesser") for name in ("equal", "not_equal", "less", "less_equal")}
_COMPARISONS |= {"greater": "greater", "greater_equal": "greater_equal"}
_FUNCTIONS = _ARITHMETIC | _COMPARISONS
_SCALAR_FIRST = {f"_npi_r{stem}_scalar": stem for stem in ("subtract", "true_divide", "mod", "power")}


def _in_one_type(b: Builder, x: Value, y: Value) -> list[Value]:
    """A float keeps its precision beside any integer."""
    floats = [value.dtype for value in (x, y) if value.dtype.kind == "f"]
    return [b.cast(value, np.result_type(*floats or (x.dtype, y.dtype))) for value in (x, y)]


def _apply(b: Builder, stem: str, x: Value, y: Value) -> Value:
    x, y = _in_one_type(b, x, y)
    dtype = np.dtype(np.float32) if stem == "true_divide" and x.dtype.kind != "f" else x.dtype
    # ONNX has no arithmetic or order on booleans.
    x, y = (b.cast(value, np.int32 if dtype == np.bool_ else dtype) for value in (x, y))
    return b.cast(FUNCTIONS[_FUNCTIONS[stem]](b, x, y), np.bool_ if stem in _COMPARISONS else dtype)


@ops.register(*(f"_npi_{stem}" for stem in _FUNCTIONS))
def binary(b: Builder, op: Op) -> Value:
    return _apply(b, stem_of(op), *plain_inputs(op, 2))


@ops.register(*(f"_npi_{stem}_scalar" for stem in _FUNCTIONS), *_SCALAR_FIRST)
def with_scalar(b: Builder, op: Op) -> Value:
    number, is_whole = op.number("scalar"), op.flag("is_int", True)
    (x,) = op.take(1)
    if x.dtype.kind != "f" and not (is_whole and number.is_integer()):
        x = b.cast(x, np.float32)
    with np.errstate(over="ignore"):
        scalar = b.const(number, np.int64 if x.dtype == np.bool_ else x.dtype)
    if op.type in _SCALAR_FIRST:
        return _apply(b, _SCALAR_FIRST[op.type], scalar, x)
    return _apply(b, stem_of(op).removesuffix("_scalar"), x, scalar)


@ops.register("_npi_hypot")
def hypotenuse(b: Builder, op: Op) -> Value:
    return FUNCTIONS["hypot"](b, *plain_inputs(op, 2))


@ops.register("_npi_where", "_npi_where_lscalar", "_npi_where_rscalar", "_npi_where_scalar2")
def where(b: Builder, op: Op) -> Value:
    if op.type == "_npi_where":
        return b.where(*plain_inputs(op, 3))
    if op.type == "_npi_where_scalar2":
        return b.where(op.take(1)[0], op.number("x", 0), op.number("y", 0))
    number, (condition, x) = op.number("scalar", 0), op.take(2)
    return b.where(condition, number, x) if op.type == "_npi_where_lscalar" else b.where(condition, x, number)


@ops.register("_npi_logical_not")
def logical_not(b: Builder, op: Op) -> Value:
    return b.op("Not", b.cast(plain_inputs(op, 1)[0], np.bool_))


@ops.register("_npi_isnan", "_npi_isinf", "_npi_isposinf", "_npi_isneginf", "_npi_isfinite")
def classify(b: Builder, op: Op) -> Value:
    x = plain_inputs(op, 1)[0]
    x = x if x.dtype.kind == "f" else b.cast(x, np.float32)
    if op.type == "_npi_isnan":
        return b.op("IsNaN", x)
    if op.type == "_npi_isfinite":
        return b.compare(b.op("Abs", x), "<", math.inf)
    signed = {"isinf": b.op("Abs", x), "isposinf": x, "isneginf": b.op("Neg", x)}[stem_of(op)]
    return b.compare(signed, ">", float(np.finfo(x.dtype).max))


@ops.register("_npi_nan_to_num")
def finite_numbers(b: Builder, op: Op) -> Value:
    op.ignore("copy", "nan", "posinf", "neginf")
    (x,) = op.take(1)
    if x.dtype.kind != "f":
        return x
    most = float(np.finfo(x.dtype).max)
    y = b.where(b.compare(x, "<", -most), op.number("neginf", -most), x)
    y = b.where(b.compare(x, ">", most), op.number("posinf", most), y)
    return b.where(b.op("IsNaN", x), op.number("nan", 0), y)


@ops.register("_npi_around")
def around(b: Builder, op: Op) -> Value:
    """To whole numbers only, at opset 11 or newer."""
    if op.integer("decimals", 0):
        raise Unsupported("rounding to other than whole numbers")
    (x,) = op.take(1)
    return b.op("Round", x) if x.dtype.kind == "f" else x
