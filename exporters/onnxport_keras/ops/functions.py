"""Operators of arithmetic, logic and reduction."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from onnxport.graph import Builder, Op, Reduction, Unsupported, Value
from onnxport_keras.ops.activations import FUNCTIONS, KERAS_3_FUNCTIONS, Function, gelu, softmax
from onnxport_keras.ops.arguments import (
    arguments,
    dtype_named,
    operator,
    spellings,
    tensor,
    whole_number,
    whole_numbers,
)
from onnxport_keras.ops.core import einsum
from onnxport_keras.ops.layout import each, in_stored_order, reshaped
from onnxport_keras.ops.normalisation import unit_length, variance_along
from onnxport_keras.ops.table import all_true, any_true, floats, ops, tensors_of


def _by_spelling(rows: dict[tuple[str, str, str], Any]) -> dict[str, Any]:
    return {name: meaning for names, meaning in rows.items() for name in spellings(*names)}


_UNARY: dict[str, str | Function] = _by_spelling(
    {
        **{
            (f"math.{name.lower()}", name, name): name
            for name in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Sin", "Cos")
        },
        **{(f"math.{name.lower()}", name, name): name for name in ("Erf", "Floor", "Ceil", "Sign", "Softplus")},
        **{(f"nn.{name.lower()}", name, name): FUNCTIONS[name.lower()] for name in ("Relu", "Relu6", "Selu")},
        ("math.abs", "Abs", "Absolute"): "Abs",
        ("math.negative", "Neg", "Negative"): "Neg",
        ("math.reciprocal", "Reciprocal", "Reciprocal"): "Reciprocal",
        ("math.logical_not", "LogicalNot", "LogicalNot"): "Not",
        ("nn.elu", "Elu", ""): "Elu",
        ("nn.silu", "", "Silu"): FUNCTIONS["silu"],
        ("", "", "HardSilu"): KERAS_3_FUNCTIONS["hard_silu"],
        ("math.square", "Square", "Square"): lambda b, x: b.mul(x, x),
        ("math.rsqrt", "Rsqrt", "Rsqrt"): lambda b, x: b.op("Reciprocal", b.op("Sqrt", x)),
        ("identity stop_gradient", "Identity StopGradient", "StopGradient"): FUNCTIONS["linear"],
    }
)
_BINARY: dict[str, str] = _by_spelling(
    {
        ("__operators__.add math.add", "Add AddV2", "Add"): "add",
        ("math.subtract", "Sub", "Subtract"): "sub",
        ("math.multiply", "Mul", "Multiply"): "mul",
        ("math.truediv", "RealDiv", "TrueDivide Divide"): "div",
        ("compat.v1.floor_div", "FloorDiv", "FloorDivide"): "floor_div",
        ("math.pow", "Pow", "Power"): "pow",
        ("math.maximum", "Maximum", "Maximum"): "maximum",
        ("math.minimum", "Minimum", "Minimum"): "minimum",
        ("math.squared_difference", "SquaredDifference", ""): "squared_difference",
        ("math.logical_and", "LogicalAnd", "LogicalAnd"): "And",
        ("math.logical_or", "LogicalOr", "LogicalOr"): "Or",
        ("math.equal", "Equal", "Equal"): "==",
        ("math.not_equal", "NotEqual", "NotEqual"): "!=",
        ("math.less", "Less", "Less"): "<",
        ("math.less_equal", "LessEqual", "LessEqual"): "<=",
        ("math.greater", "Greater", "Greater"): ">",
        ("math.greater_equal", "GreaterEqual", "GreaterEqual"): ">=",
    }
)
_REDUCTIONS: dict[str, Reduction | Literal["Any", "All"]] = _by_spelling(
    {(f"math.reduce_{name.lower()}", name, name): name for name in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")}
)


@ops.register(*_UNARY)
def unary(b: Builder, op: Op) -> Value:
    function, x = _UNARY[op.type], tensor(b, *arguments(op, "x"))
    return each(b, lambda y: b.op(function, y) if isinstance(function, str) else function(b, y), x)


def _alike(b: Builder, x: Any, y: Any) -> list[Value]:
    """A constant takes the type of the tensor beside it, unless it is a fraction and that is no float."""
    values = [tensor(b, item) for item in (x, y)]
    computed = [value for value, item in zip(values, (x, y), strict=True) if isinstance(item, Value)] or values
    is_float = any(value.dtype.kind == "f" for value in values)
    return [b.cast(value, np.float32 if is_float else np.result_type(*(v.dtype for v in computed))) for value in values]


def arithmetic(b: Builder, kind: str, x: Any, y: Any) -> Value:
    def compute(left: Value, right: Value) -> Value:
        if kind in ("And", "Or"):
            return b.op(kind, b.cast(left, np.bool_), b.cast(right, np.bool_))
        if not kind[0].isalpha():
            return b.compare(left, kind, right)  # type: ignore[arg-type]
        if kind == "squared_difference":
            return b.mul(gap := b.sub(left, right), gap)
        if kind in ("add", "sub", "mul"):
            return getattr(b, kind)(left, right)  # type: ignore[no-any-return]
        result = getattr(b, kind.removeprefix("floor_"))(floats(b, left), floats(b, right))
        return b.cast(
            b.op("Floor", result) if kind == "floor_div" else result, np.float32 if kind == "div" else left.dtype
        )

    return each(b, compute, *_alike(b, x, y))


@ops.register(*_BINARY)
def binary(b: Builder, op: Op) -> Value:
    op.ignore("incompatible_shape_error")
    return arithmetic(b, _BINARY[op.type], *arguments(op, "x", "y", names={"x": "x1", "y": "x2"}))


@operator("math.add_n", "AddN", "")
def add_all(b: Builder, op: Op) -> Value:
    return each(b, lambda *parts: functools.reduce(b.add, parts), *tensors_of(op, 1, 2**16))


@operator("nn.bias_add", "BiasAdd", "")
def bias_add(b: Builder, op: Op) -> Value:
    x, bias = (floats(b, tensor(b, item)) for item in arguments(op, "value", "bias"))
    is_first = op.choice("data_format", ("NHWC", "NCHW")) == "NCHW"
    return each(b, b.add, x, b.align(bias, x.rank, 1) if is_first else bias)


@operator("nn.leaky_relu", "LeakyRelu", "LeakyRelu")
def leaky_relu(b: Builder, op: Op) -> Value:
    slope = op.number("alpha", op.number("negative_slope", 0.2))
    return each(b, lambda x: b.op("LeakyRelu", x, alpha=slope), tensor(b, *arguments(op, "x")))


@operator("nn.gelu", "", "Gelu")
def gelu_operator(b: Builder, op: Op) -> Value:
    approximate = op.flag("approximate", op.type == "ops.Gelu")
    return each(b, lambda x: gelu(b, x, approximate=approximate), tensor(b, *arguments(op, "x")))


@operator("nn.softmax nn.log_softmax", "Softmax LogSoftmax", "Softmax LogSoftmax")
def softmax_operator(b: Builder, op: Op) -> Value:
    x, axis = arguments(op, "x", axis=-1)
    return softmax(b, tensor(b, x), [whole_number(axis)], is_log="log" in op.type.lower())


@operator("clip_by_value", "", "Clip")
def clip(b: Builder, op: Op) -> Value:
    x, low, high = arguments(op, "x", "x_min", "x_max", names={"x_min": "clip_value_min", "x_max": "clip_value_max"})
    return arithmetic(b, "maximum", arithmetic(b, "minimum", x, high), low)


@operator("where", "SelectV2", "Where")
def where(b: Builder, op: Op) -> Value:
    condition, x, y = arguments(op, "condition", x=None, y=None, names={"x": "x1", "y": "x2"})
    if x is None or y is None:
        raise Unsupported("finding the positions of the true values")
    return each(b, b.where, tensor(b, condition), *_alike(b, x, y))


@operator("cast convert_to_tensor", "Cast", "Cast ConvertToTensor")
def cast(b: Builder, op: Op) -> Value:
    """Every type of floats becomes float32."""
    op.ignore("sparse", "ragged", "dtype_hint")
    x, dtype = arguments(op, "x", dtype=None, names={"dtype": "DstT"})
    return tensor(b, x) if dtype is None else each(b, lambda y: b.cast(y, dtype_named(dtype)), tensor(b, x))


@ops.register(*_REDUCTIONS)
def reduce(b: Builder, op: Op) -> Value:
    item, axis, keep = arguments(op, "x", axis=None, keepdims=False, names={"keepdims": "keep_dims"})
    x, kind = tensor(b, item), _REDUCTIONS[op.type]
    axes = range(x.rank) if axis is None else [x.axis(number) for number in whole_numbers(axis)]

    def compute(stored: list[Value], places: list[int]) -> Value:
        along = [places[axis] for axis in axes]
        if kind == "Any" or kind == "All":
            return (any_true if kind == "Any" else all_true)(b, stored[0], along, keep=True)
        return b.reduce(kind, stored[0], along)

    y = in_stored_order(b, [x], compute)
    return y if keep else reshaped(b, y, [size for axis, size in enumerate(y.shape) if axis not in axes])


@operator("math.reduce_variance math.reduce_std", "", "Var Std")
def spread(b: Builder, op: Op) -> Value:
    item, axis, keep = arguments(op, "x", axis=None, keepdims=False)
    x = floats(b, tensor(b, item))
    axes = range(x.rank) if axis is None else whole_numbers(axis)
    variance = variance_along(b, x, axes, keep=bool(keep))
    return b.op("Sqrt", variance) if op.type.lower().endswith("std") else variance


@operator("math.argmax math.argmin", "ArgMax ArgMin", "Argmax Argmin")
def position_of_extreme(b: Builder, op: Op) -> Value:
    is_keras = op.type.startswith("ops.")
    x, axis = arguments(op, "x", axis=None if is_keras else 0)
    x, keep = tensor(b, x), op.flag("keepdims", False)
    x, axis = (b.reshape(x, [-1]), 0) if axis is None else (x, whole_number(axis))
    found = b.arg("Max" if op.type.lower().endswith("max") else "Min", floats(b, x), axis, keep=keep)
    return b.cast(found, dtype_named(op.text("output_type", "int32" if is_keras else "int64")))


@operator("math.l2_normalize", "", "")
def l2_normalise(b: Builder, op: Op) -> Value:
    x, axis = arguments(op, "x", axis=None)
    x = floats(b, tensor(b, x))
    return unit_length(b, x, list(range(x.rank)) if axis is None else whole_numbers(axis), op.number("epsilon", 1e-12))


@operator("linalg.matmul", "MatMul BatchMatMulV2", "Matmul")
def matmul(b: Builder, op: Op) -> Value:
    op.ignore("grad_a", "grad_b", "grad_x", "grad_y", "a_is_sparse", "b_is_sparse")
    operands = _alike(b, *arguments(op, "a", "b", names={"a": "x1", "b": "x2"}))
    for index, keys in enumerate([("transpose_a", "adjoint_a", "adj_x"), ("transpose_b", "adjoint_b", "adj_y")]):
        if sum(op.flag(key, False) for key in keys):
            operands[index] = b.move_axis(operands[index], -1, -2)
    return b.op("MatMul", *operands)


@operator("", "Einsum", "Einsum")
def einsum_operator(b: Builder, op: Op) -> Value:
    equation = op.text("equation" if op.has("equation") else "subscripts").replace(" ", "")
    return einsum(b, equation, [floats(b, tensor(b, item)) for item in arguments(op, "x", y=None) if item is not None])
