"""Our own translations of the operators that both of PyTorch's exporters get wrong on some values.

Each formula is written once, against `Writer`, and each exporter gets it through its own hook.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnxscript.function_libs.torch_lib.ops import core, nn

from onnxport_pytorch.libraries import patched
from onnxport_pytorch.tracing.internals import script_registry

opset18: Any = onnxscript.opset18
"""Its annotations describe scripted functions. Here it is called with `ir.Value`s and Python numbers."""
_OPSET_OF_ROUND = 11
_OPSET_OF_ATTENTION = 23
_FLOATS = {torch.float16: ir.DataType.FLOAT16, torch.float32: ir.DataType.FLOAT, torch.float64: ir.DataType.DOUBLE}


@dataclass(frozen=True)
class Writer:
    op: Callable[..., Any]
    number: Callable[[float], Any]
    """A constant of the type that is being computed in."""
    fmod: Callable[[Any, Any], Any]


def _atan2(w: Writer, y: Any, x: Any) -> Any:
    """Theirs give -pi for a zero `y` left of the origin, where the sign of that zero decides, and NaN at the origin."""
    op, zero = w.op, w.number(0)

    def is_negative(value: Any) -> Any:
        return op("Less", op("Add", value, op("Div", w.number(1), value)), zero)

    is_away = op("Greater", op("Add", op("Abs", y), op("Abs", x)), zero)
    angle = op("Where", is_away, op("Atan", op("Div", y, x)), op("Mul", y, x))
    half_turn = op("Where", is_negative(y), w.number(-math.pi), w.number(math.pi))
    return op("Where", is_negative(x), op("Add", angle, half_turn), angle)


def _floor_divide(w: Writer, a: Any, b: Any) -> Any:
    """`Floor(a / b)` is one too high where the quotient rounds up to a whole number: 1 // 0.1 is 9."""
    op, rest = w.op, w.fmod(a, b)
    whole = op("Round", op("Div", op("Sub", a, rest), b))
    floored = op("Where", _signs_differ(w, rest, b), op("Sub", whole, w.number(1)), whole)
    return op("Where", op("Equal", b, w.number(0)), op("Div", a, b), floored)


def _remainder(w: Writer, a: Any, b: Any) -> Any:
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
    return _atan2(*_dynamo_operands(self, other))


def _dynamo_floor_divide(self: Any, other: Any) -> Any:
    writer, a, b = _dynamo_operands(self, other)
    if _is_float(self, other):
        return _floor_divide(writer, a, b)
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
    return _remainder(writer, a, b) if _is_float(self, other) else opset18.Mod(a, b)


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


@contextmanager
def torchscript_corrections(model: torch.nn.Module, opset: int) -> Iterator[None]:
    """This exporter's hook is global, so the translations are taken out again."""
    wrappers: dict[str, Callable[..., Any]] = {
        "aten::atan2": _traced_atan2,
        "aten::floor_divide": _traced_floor_divide,
        "aten::div": _traced_divide,
        "aten::remainder": _traced_remainder,
        "aten::scaled_dot_product_attention": _traced_attention,
        "aten::_pad_packed_sequence": _traced_unpacking,
    }
    groups = {name: script_registry().get_function_group(name) for name in wrappers}
    theirs = {name: group.get(opset) for name, group in groups.items() if group}
    with ExitStack() as undo:
        for name, original in theirs.items():
            if original and original.__module__.startswith("torch.onnx"):  # the user's own translation stays
                torch.onnx.register_custom_op_symbolic(name, _with(wrappers[name], theirs, name), opset)
                undo.callback(torch.onnx.unregister_custom_op_symbolic, name, opset)
        for part in model.modules():
            if type(part).__module__ == "torchvision.models.detection.roi_heads":
                undo.enter_context(patched(part.box_coder, "decode", partial(_decode_regions, part.box_coder)))
        yield


def _decode_regions(coder: Any, codes: torch.Tensor, boxes: list[torch.Tensor]) -> Any:
    """torchvision skips its reshapes when no region is proposed. A trace would keep them, and fail on such an image."""
    return coder.decode_single(codes, torch.cat(boxes)).reshape(-1, codes.shape[1] // 4, 4)


def _with(wrapper: Callable[..., Any], theirs: dict[str, Any], name: str) -> Callable[..., Any]:
    """The wrapper returns None to leave a case to the exporter's own translation."""

    def translate(g: Any, *inputs: Any) -> Any:
        result = wrapper(g, theirs, *inputs)
        return theirs[name](g, *inputs) if result is None else result

    return translate


def _traced_floats(g: Any, *values: Any) -> tuple[Any, ...] | None:
    """A writer and the values in one type, if any of them is a float."""
    floats = [v for v in values if isinstance(v.type(), torch.TensorType) and v.type().dtype() in _FLOATS]
    if not floats:
        return None
    dtype = max(floats, key=lambda v: (v.type().dim() != 0, v.type().dtype().itemsize)).type().dtype()
    if all(v.type().dim() == 0 for v in floats) and any(v.type().dim() != 0 for v in values):
        dtype = torch.float32  # a Python number does not make an integer tensor float64
    writer = Writer(
        g.op,
        lambda value: g.op("Constant", value_t=torch.tensor(value, dtype=dtype)),
        lambda a, b: g.op("Mod", a, b, fmod_i=1),
    )
    return writer, *(g.op("Cast", value, to_i=int(_FLOATS[dtype])) for value in values)


def _traced_atan2(g: Any, _theirs: Any, y: Any, x: Any) -> Any:
    return _atan2(*operands) if (operands := _traced_floats(g, y, x)) else None


def _traced_floor_divide(g: Any, theirs: Any, a: Any, b: Any) -> Any:
    """The exporter's own `//` rounds towards zero, which is right only for a size."""
    if g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)):
        return _floor_divide(*operands)
    is_size = a.node().kind() == "onnx::Gather" and next(a.node().inputs()).node().kind() == "onnx::Shape"
    return None if is_size else theirs["aten::div"](g, a, b, "floor")


def _traced_divide(g: Any, _theirs: Any, a: Any, b: Any, *mode: Any) -> Any:
    floors = mode and mode[0].node().hasAttribute("value") and mode[0].node().s("value") == "floor"
    if floors and g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)):
        return _floor_divide(*operands)
    return None


def _traced_remainder(g: Any, _theirs: Any, a: Any, b: Any) -> Any:
    return _remainder(*operands) if g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)) else None


def _traced_attention(g: Any, theirs: Any, query: Any, key: Any, value: Any, mask: Any, *rest: Any) -> Any:
    """This exporter is right for a boolean mask, but gives NaN for a row of -inf."""
    if not (operands := _traced_floats(g, mask)):
        return None
    w, mask_values = operands
    result = theirs["aten::scaled_dot_product_attention"](g, query, key, value, mask, *rest)
    if g.opset < 18:
        most = g.op("ReduceMax", mask_values, axes_i=[-1])
    else:
        most = g.op("ReduceMax", mask_values, g.op("Constant", value_t=torch.tensor([-1])))
    return g.op("Where", g.op("Greater", most, w.number(-math.inf)), result, w.number(0))


def _traced_unpacking(g: Any, theirs: Any, data: Any, batch_sizes: Any, batch_first: Any, *rest: Any) -> Any:
    """Without a `total_length`, PyTorch pads to the longest sequence, but the exporter to the input's length."""
    source = rest[-1].node()
    while source.kind() != "onnx::Shape" and (inputs := list(source.inputs())):
        source = inputs[0].node()
    if g.opset < _OPSET_OF_ROUND or source.kind() != "onnx::Shape" or source.input().unique() != batch_sizes.unique():
        return None
    steps, lengths = theirs["aten::_pad_packed_sequence"](g, data, batch_sizes, batch_first, *rest)
    longest = g.op("Cast", g.op("ReduceMax", lengths), to_i=int(ir.DataType.INT64))
    start, axis = (g.op("Constant", value_t=torch.tensor([n])) for n in (0, int(batch_first.node().t("value"))))
    return g.op("Slice", steps, start, longest, axis), lengths
