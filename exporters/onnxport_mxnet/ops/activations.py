"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Unsupported, Value
from onnxport_mxnet.ops.table import dtype_of, numpy_names, ops, plain_inputs

_SAME_IN_ONNX = {
    **{name.lower(): name for name in ("Abs", "Ceil", "Floor", "Sign", "Exp", "Log", "Sqrt", "Reciprocal", "Erf")},
    **{name.lower(): name for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Relu", "Sigmoid", "Softsign")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": "Neg",
    "_contrib_sign_ste": "Sign",
}
_NUMPY_NAMES = {"_npi_absolute": "abs", "_npx_relu": "relu", "_npx_sigmoid": "sigmoid"} | {
    f"_npi_{name}": name
    for name in (
        *("ceil", "floor", "sign", "exp", "log", "sqrt", "reciprocal", "negative", "square", "cbrt", "log2", "log10"),
        *("log1p", "expm1", "degrees", "radians", "fix", "trunc", "rint"),
        *(f"{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
    )
}


@ops.register(*_SAME_IN_ONNX)
def same_in_onnx(b: Builder, op: Op) -> Value:
    return b.op(_SAME_IN_ONNX[op.type], *plain_inputs(op, 1))


def cube_root(b: Builder, x: Value) -> Value:
    return b.mul(b.op("Sign", x), b.pow(b.op("Abs", x), 1 / 3))


def _truncate(b: Builder, x: Value) -> Value:
    return b.mul(b.op("Sign", x), b.op("Floor", b.op("Abs", x)))


def _round_away(b: Builder, x: Value) -> Value:
    whole = _truncate(b, x)
    return b.add(whole, _truncate(b, b.mul(b.sub(x, whole), 2)))


def _round_down(b: Builder, x: Value) -> Value:
    low = b.op("Floor", x)
    return b.add(low, b.cast(b.compare(b.sub(x, low), ">", 0.5), x.dtype))


def _log1p(b: Builder, x: Value) -> Value:
    """The second term restores what rounding took from `1 + x`, which matters for small values."""
    total = b.add(x, 1)
    lost = b.sub(x, b.sub(total, 1))
    return b.add(b.op("Log", total), b.div(lost, b.maximum(total, 0.5)))


_FORMULAS: dict[str, Callable[[Builder, Value], Value]] = {
    "square": lambda b, x: b.mul(x, x),
    "rsqrt": lambda b, x: b.op("Reciprocal", b.op("Sqrt", x)),
    "cbrt": cube_root,
    "rcbrt": lambda b, x: b.op("Reciprocal", cube_root(b, x)),
    "log2": lambda b, x: b.div(b.op("Log", x), math.log(2)),
    "log10": lambda b, x: b.div(b.op("Log", x), math.log(10)),
    "log1p": _log1p,
    "expm1": lambda b, x: b.sub(b.op("Exp", x), 1),
    "degrees": lambda b, x: b.mul(x, 180 / math.pi),
    "radians": lambda b, x: b.mul(x, math.pi / 180),
    "fix": _truncate,
    "trunc": _truncate,
    "round": _round_away,
    "_contrib_round_ste": _round_away,
    "rint": _round_down,
    "logical_not": lambda b, x: b.cast(b.compare(x, "==", 0), x.dtype),
    "_contrib_div_sqrt_dim": lambda b, x: b.div(x, math.sqrt(x.size(-1))),
}


@ops.register(*_FORMULAS)
def formula(b: Builder, op: Op) -> Value:
    """`round` takes halves away from zero, and `rint` takes them down."""
    return _FORMULAS[op.type](b, *plain_inputs(op, 1))


@ops.register(*_NUMPY_NAMES)
def numpy_function(b: Builder, op: Op) -> Value:
    name, (x,) = _NUMPY_NAMES[op.type], plain_inputs(op, 1)
    return _FORMULAS[name](b, x) if name in _FORMULAS else b.op(_SAME_IN_ONNX[name], x)


@ops.register("Activation")
def activation(b: Builder, op: Op) -> Value:
    kinds = ("relu", "sigmoid", "tanh", "softsign", "softrelu")
    kind = op.choice("act_type", kinds, required=True)
    return b.op("Softplus" if kind == "softrelu" else _SAME_IN_ONNX[kind], *op.take(1))


@ops.register("LeakyReLU")
def leaky_relu(b: Builder, op: Op) -> Value:
    """Also `elu`, `selu`, `gelu`, `prelu`, and `rrelu` with the mean of its bounds as the slope."""
    kind, slope = op.choice("act_type", ("leaky", "elu", "selu", "gelu", "prelu", "rrelu")), op.number("slope", 0.25)
    mean_slope = (op.number("lower_bound", 0.125) + op.number("upper_bound", 0.334)) / 2
    if kind == "prelu":
        x, slopes = op.take(2)
        if slopes.rank == 1 and x.rank > 1:
            if isinstance(x.shape[1], int) and slopes.shape[0] not in (1, x.shape[1]):
                raise InvalidNode(f"the slopes {slopes} do not fit the channels of {x}")
            slopes = b.align(slopes, x.rank, 1)
        return b.op("PRelu", x, slopes)
    (x,) = op.take(1)
    if kind == "gelu":
        return b.mul(b.mul(x, b.add(b.op("Erf", b.div(x, math.sqrt(2))), 1)), 0.5)
    if kind == "selu":
        return b.op("Selu", x)
    return b.op("Elu" if kind == "elu" else "LeakyRelu", x, alpha=mean_slope if kind == "rrelu" else slope)


@ops.register("hard_sigmoid")
def hard_sigmoid(b: Builder, op: Op) -> Value:
    return b.op("HardSigmoid", *op.take(1), alpha=op.number("alpha", 0.2), beta=op.number("beta", 0.5))


@ops.register("clip")
def clip(b: Builder, op: Op) -> Value:
    low, high = op.number("a_min"), op.number("a_max")
    return b.clip(op.take(1)[0], None if low == -math.inf else low, None if high == math.inf else high)


@ops.register("smooth_l1")
def smooth_l1(b: Builder, op: Op) -> Value:
    steepness = op.number("scalar", 1) * op.number("scalar", 1)
    if not steepness:
        raise InvalidNode("its scalar is 0")
    (x,) = op.take(1)
    size = b.op("Abs", x)
    return b.where(b.compare(size, ">", 1 / steepness), b.sub(size, 0.5 / steepness), b.mul(b.mul(x, x), steepness / 2))


@ops.register("Cast", "cast", "amp_cast")
def cast(b: Builder, op: Op) -> Value:
    return b.cast(op.take(1)[0], dtype_of(op))


@ops.register("amp_multicast")
def cast_alike(b: Builder, op: Op) -> list[Value]:
    op.ignore("num_outputs")
    pick = min if op.flag("cast_narrow", False) else max
    dtype = pick((x.dtype for x in op.inputs), key=lambda dtype: dtype.itemsize, default=np.dtype(np.float32))
    return [b.cast(x, dtype) for x in op.inputs]


@ops.register(
    "_copy", "identity", "BlockGrad", "stop_gradient", "_CrossDeviceCopy", "cast_storage", *numpy_names("copy")
)
def identity(b: Builder, op: Op) -> Value:
    """Sparse tensors are held as dense ones."""
    return plain_inputs(op, 1)[0]


@ops.register("Dropout")
def dropout(b: Builder, op: Op) -> Value:
    """Removed. `mode=always` is refused."""
    op.ignore("axes", "p")
    if op.text("mode", "training") != "training" and op.number("p", 0.5) > 0:
        raise Unsupported("it drops values at random even outside training")
    return op.take(1)[0]
