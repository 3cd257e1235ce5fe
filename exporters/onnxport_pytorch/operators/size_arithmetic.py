"""Python's arithmetic on sizes, as in `math.floor(height * 0.7)`.

The exporter computes it in float32, where 90 * 0.7 is 63. In Python it is a little less, and is rounded down to 62. So
each float32 result here is cast from a float64 one, which the next step reads in its place.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnxscript.function_libs.torch_lib.ops import core

from onnxport_pytorch.tracing.corrections import opset18 as op

_PRECISE = "onnxport.precise"
_FLOAT, _DOUBLE, _INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def translations() -> dict[Any, Callable[..., Any]]:
    kinds = {operator.add: "Add", operator.sub: "Sub", operator.mul: "Mul", operator.pow: "Pow"}
    table: dict[Any, Callable[..., Any]] = {function: _binary(kind) for function, kind in kinds.items()}
    table |= {torch.sym_float: _to_float, operator.truediv: _divide, operator.floordiv: _floor_divide}
    table[torch.ops.aten.mul.Scalar] = _scale
    return table | {math.trunc: _truncate, math.floor: _floor, math.ceil: _ceil, round: _round}


def _is_float(item: Any) -> bool:
    return isinstance(item, float) or getattr(item, "dtype", None) == _FLOAT


def _precise(item: Any) -> Any:
    if not isinstance(item, ir.Value):
        return op.Constant(value=ir.tensor(item, dtype=_DOUBLE))
    return item.meta.get(_PRECISE) or op.Cast(item, to=_DOUBLE)


def _narrowed(precise: Any) -> Any:
    result = op.Cast(precise, to=_FLOAT)
    result.meta[_PRECISE] = precise
    return result


def _binary(kind: str) -> Callable[[Any, Any], Any]:
    def translate(a: Any, b: Any) -> Any:
        if _is_float(a) or _is_float(b):
            return _narrowed(getattr(op, kind)(_precise(a), _precise(b)))
        return getattr(op, kind)(a, b)

    return translate


def _to_float(a: Any) -> Any:
    return _narrowed(_precise(a))


def _divide(a: Any, b: Any) -> Any:
    return _narrowed(op.Div(_precise(a), _precise(b)))


def _floor_divide(a: Any, b: Any) -> Any:
    """Div rounds towards zero, which is right for a size, but not in `-(-length // 4)`."""
    maker = a.producer() if isinstance(a, ir.Value) else None
    is_size = (maker is None or maker.op_type not in ("Neg", "Sub")) and not (isinstance(b, int) and b < 0)
    return op.Div(a if is_size else op.Sub(a, op.Mod(a, b)), b)


def _scale(self: Any, other: Any) -> Any:
    """The exporter takes only a constant as the factor."""
    if isinstance(other, ir.Value):
        return op.Mul(self, op.Cast(_precise(other) if _is_float(other) else other, to=self.dtype))
    return core.aten_mul(self, op.Constant(value=ir.tensor(other, dtype=self.dtype)))


def _truncate(a: Any) -> Any:
    return op.Cast(_precise(a), to=_INT64)


def _floor(a: Any) -> Any:
    """ONNX Runtime has long lacked Floor and Ceil in float64."""
    whole = _truncate(a)
    return op.Sub(whole, op.Cast(op.Less(_precise(a), _precise(whole)), to=_INT64))


def _ceil(a: Any) -> Any:
    whole = _truncate(a)
    return op.Add(whole, op.Cast(op.Greater(_precise(a), _precise(whole)), to=_INT64))


def _round(a: Any, digits: int | None = None) -> Any:
    if digits is not None:
        raise NotImplementedError("a size cannot be rounded to a number of digits")
    return op.Cast(op.Round(_precise(a)), to=_INT64)
