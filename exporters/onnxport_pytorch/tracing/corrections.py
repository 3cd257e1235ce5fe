"""Our own translations of the operators that the dynamo exporter gets wrong on some values.

The formulas are written against `Writer`, so that `script_corrections` can give them to the older exporter too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnxscript.function_libs.torch_lib.ops import core, nn

opset18: Any = onnxscript.opset18
"""Its annotations describe scripted functions. Here it is called with `ir.Value`s and Python numbers."""
_OPSET_OF_ATTENTION = 23


@dataclass(frozen=True)
class Writer:
    op: Callable[..., Any]
    number: Callable[[float], Any]
    """A constant of the type that is being computed in."""
    fmod: Callable[[Any, Any], Any]


def atan2(w: Writer, y: Any, x: Any) -> Any:
    """Theirs give -pi for a zero `y` left of the origin, where the sign of that zero decides, and NaN at the origin."""
    op, zero = w.op, w.number(0)

    def is_negative(value: Any) -> Any:
        return op("Less", op("Add", value, op("Div", w.number(1), value)), zero)

    is_away = op("Greater", op("Add", op("Abs", y), op("Abs", x)), zero)
    angle = op("Where", is_away, op("Atan", op("Div", y, x)), op("Mul", y, x))
    half_turn = op("Where", is_negative(y), w.number(-math.pi), w.number(math.pi))
    return op("Where", is_negative(x), op("Add", angle, half_turn), angle)


def floor_divide(w: Writer, a: Any, b: Any) -> Any:
    """`Floor(a / b)` is one too high where the quotient rounds up to a whole number: 1 // 0.1 is 9."""
    op, rest = w.op, w.fmod(a, b)
    whole = op("Round", op("Div", op("Sub", a, rest), b))
    floored = op("Where", _signs_differ(w, rest, b), op("Sub", whole, w.number(1)), whole)
    return op("Where", op("Equal", b, w.number(0)), op("Div", a, b), floored)


def remainder(w: Writer, a: Any, b: Any) -> Any:
    rest = w.fmod(a, b)
    return w.op("Where", _signs_differ(w, rest, b), w.op("Add", rest, b), rest)


def _signs_differ(w: Writer, a: Any, b: Any) -> Any:
    return w.op("Less", w.op("Mul", a, w.op("Sign", b)), w.number(0))


def dynamo_corrections(opset: int) -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    table: dict[Any, Callable[..., Any]] = {
        aten.atan2.default: _dynamo_atan2,
        aten.floor_divide.default: _dynamo_floor_divide,
        aten.div.Tensor_mode: _dynamo_divide,
        aten.div.Scalar_mode: _dynamo_divide,
        aten.remainder.Tensor: _dynamo_remainder,
        aten.remainder.Scalar: _dynamo_remainder,
    }
    if opset < _OPSET_OF_ATTENTION:
        table[aten.scaled_dot_product_attention.default] = _dynamo_attention
    return table


def _dynamo_writer(like: Any) -> Writer:
    return Writer(
        lambda name, *inputs: getattr(opset18, name)(*inputs),
        lambda value: opset18.Constant(value=ir.tensor(value, dtype=like.dtype)),
        lambda a, b: opset18.Mod(a, b, fmod=1),
    )


def _dynamo_operands(self: Any, other: Any) -> tuple[Writer, Any, Any]:
    like = self if isinstance(self, ir.Value) else other
    writer = _dynamo_writer(like)
    a, b = (item if isinstance(item, ir.Value) else writer.number(item) for item in (self, other))
    return writer, a, b


def _is_float(self: Any, other: Any) -> bool:
    dtype = (self if isinstance(self, ir.Value) else other).dtype
    return dtype is not None and dtype.is_floating_point()


def _dynamo_atan2(self: Any, other: Any) -> Any:
    return atan2(*_dynamo_operands(self, other))


def _dynamo_floor_divide(self: Any, other: Any) -> Any:
    writer, a, b = _dynamo_operands(self, other)
    if _is_float(self, other):
        return floor_divide(writer, a, b)
    return opset18.Div(opset18.Sub(a, opset18.Mod(a, b)), b)  # the exporter would go through float32


def _dynamo_divide(self: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _dynamo_floor_divide(self, other)
    _, a, b = _dynamo_operands(self, other)
    if rounding_mode == "trunc":
        return core.aten_trunc(opset18.Div(a, b)) if _is_float(self, other) else opset18.Div(a, b)
    return opset18.Div(a, b)


def _dynamo_remainder(self: Any, other: Any) -> Any:
    writer, a, b = _dynamo_operands(self, other)
    return remainder(writer, a, b) if _is_float(self, other) else opset18.Mod(a, b)


def _dynamo_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """PyTorch gives zeros for a query that may attend to nothing, as at the padding on the left of a batch."""
    result = nn.aten_scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if attn_mask is None:
        return result
    w, is_boolean = _dynamo_writer(query), attn_mask.dtype == ir.DataType.BOOL
    most = opset18.ReduceMax(opset18.Cast(attn_mask, to=query.dtype), [-1])
    return opset18.Where(opset18.Greater(most, w.number(0 if is_boolean else -math.inf)), result, w.number(0))
