"""Arithmetic, comparisons and logic on two tensors, or on a tensor and a number."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Value
from onnxport_mxnet.ops.table import ops, plain_inputs, require_same_shapes

Binary = Callable[[Builder, Value, Value], Value]


def modulo(b: Builder, x: Value, y: Value) -> Value:
    """The result has the divisor's sign, and is 0 where the divisor is."""
    rest = b.op("Mod", x, y, fmod=1)
    has_wrong_sign = b.compare(b.mul(b.op("Sign", rest), b.op("Sign", y)), "<", 0)
    return b.where(b.compare(y, "==", 0), 0, b.where(has_wrong_sign, b.add(rest, y), rest))


def _logic(op_type: str) -> Binary:
    return lambda b, x, y: b.op(op_type, b.cast(x, np.bool_), b.cast(y, np.bool_))


FUNCTIONS: dict[str, Binary] = {
    "add": Builder.add,
    "sub": Builder.sub,
    "mul": Builder.mul,
    "div": Builder.div,
    "power": Builder.pow,
    "maximum": Builder.maximum,
    "minimum": Builder.minimum,
    "mod": modulo,
    "hypot": lambda b, x, y: b.op("Sqrt", b.add(b.mul(x, x), b.mul(y, y))),
    "equal": lambda b, x, y: b.compare(x, "==", y),
    "not_equal": lambda b, x, y: b.compare(x, "!=", y),
    "greater": lambda b, x, y: b.compare(x, ">", y),
    "greater_equal": lambda b, x, y: b.compare(x, ">=", y),
    "lesser": lambda b, x, y: b.compare(x, "<", y),
    "lesser_equal": lambda b, x, y: b.compare(x, "<=", y),
    "logical_and": _logic("And"),
    "logical_or": _logic("Or"),
    "logical_xor": _logic("Xor"),
}
_OLD_STEMS = {"add": "plus", "sub": "minus"}

# Each function has several names. For `add` they are `elemwise_add`, `_add`, `_plus` and `_Plus` on tensors of one
# shape, `broadcast_add` and `broadcast_plus` on any, and `_plus_scalar` and `_PlusScalar` with a number.
_STEMS = {_OLD_STEMS.get(name, name): name for name in FUNCTIONS}
_SAME_SHAPE = {f"_{spelling}": name for stem, name in _STEMS.items() for spelling in (name, stem, stem.title())}
_SAME_SHAPE |= {f"elemwise_{name}": name for name in ("add", "sub", "mul", "div")}
_BROADCAST = {f"broadcast_{spelling}": name for stem, name in _STEMS.items() for spelling in (name, stem)}
_SCALAR = {f"_{stem}_scalar": name for stem, name in _STEMS.items()}
_SCALAR |= {f"_{stem.title().replace('_', '')}Scalar": name for stem, name in _STEMS.items()}
_SCALAR_FIRST = {f"_r{stem}_scalar": _STEMS[stem] for stem in ("minus", "div", "mod", "power")}
_SCALAR_FIRST |= {f"_R{stem.title()}Scalar": _STEMS[stem] for stem in ("minus", "div", "mod", "power")}


def _apply(b: Builder, name: str, x: Value, y: Value) -> Value:
    return b.cast(FUNCTIONS[name](b, x, y), x.dtype)


@ops.register(*_SAME_SHAPE)
def same_shape(b: Builder, op: Op) -> Value:
    """Comparisons and logic give 0 and 1 in the type of their inputs."""
    x, y = plain_inputs(op, 2)
    require_same_shapes(op, [x, y])
    return _apply(b, _SAME_SHAPE[op.type], x, y)


@ops.register(*_BROADCAST)
def broadcast(b: Builder, op: Op) -> Value:
    return _apply(b, _BROADCAST[op.type], *plain_inputs(op, 2))


@ops.register(*_SCALAR, *_SCALAR_FIRST)
def with_scalar(b: Builder, op: Op) -> Value:
    op.ignore("is_int")
    number = op.number("scalar")
    (x,) = op.take(1)
    with np.errstate(over="ignore"):
        scalar = b.const(number, x.dtype)
    if op.type in _SCALAR_FIRST:
        return _apply(b, _SCALAR_FIRST[op.type], scalar, x)
    return _apply(b, _SCALAR[op.type], x, scalar)


@ops.register("add_n", "ElementWiseSum")
def add_all(b: Builder, op: Op) -> Value:
    if not op.inputs:
        raise InvalidNode("it has no inputs")
    require_same_shapes(op, plain_inputs(op, len(op.inputs)))
    return functools.reduce(b.add, op.inputs)


@ops.register("where")
def where(b: Builder, op: Op) -> Value:
    """A condition with one axis chooses whole rows."""
    condition, x, y = plain_inputs(op, 3)
    require_same_shapes(op, [x, y] if condition.rank == 1 else [condition, x, y])
    return b.where(b.align(condition, x.rank, 0), x, y)
