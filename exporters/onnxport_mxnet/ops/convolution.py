"""Convolution, its transpose and its deformable forms."""

from __future__ import annotations

from dataclasses import replace

from onnxport.graph import Builder, InvalidNode, Op, Unsupported, Value, Window
from onnxport_mxnet.ops.table import is_channels_last, ops, per_axis
from onnxport_mxnet.weights import CONVOLUTIONS, DEFORMABLE


def _window(op: Op) -> Window:
    kernel = op.integers("kernel")
    pads = per_axis(op, "pad", len(kernel), 0)
    return Window(kernel, per_axis(op, "stride", len(kernel), 1), pads, pads, per_axis(op, "dilate", len(kernel), 1))


def operands(op: Op, *, no_bias: bool, first: int = 1) -> tuple[Value, Value, Value | None]:
    """The input, the weight and the bias. `no_bias` is the operator's default, and `first` is the weight's place."""
    if op.flag("no_bias", no_bias):
        return op.take(first + 1, first + 2)[0], op.inputs[first], None
    return op.take(first + 2)[0], op.inputs[first], op.inputs[first + 1]


def _require_filters(y: Value, filters: int) -> Value:
    if y.shape[1] != filters:
        raise InvalidNode(f"the weights have {y.shape[1]} filters, but num_filter is {filters}")
    return y


@ops.register(*CONVOLUTIONS)
def convolution(b: Builder, op: Op) -> Value:
    """With 1 to 3 spatial axes, and the channels first or last. `ChannelwiseConvolution` is a plugin's."""
    window, groups, filters = _window(op), op.integer("num_group", 1), op.integer("num_filter")
    x, weight, bias = operands(op, no_bias=False)
    if not is_channels_last(op):
        return _require_filters(b.conv(x, weight, bias, window, groups), filters)
    y = b.conv(b.move_axis(x, -1, 1), b.move_axis(weight, -1, 1), bias, window, groups)
    return b.move_axis(_require_filters(y, filters), 1, -1)


@ops.register(*DEFORMABLE)
def deformable_convolution(b: Builder, op: Op) -> Value:
    """At opset 16 or newer. From opset 19 it is ONNX's DeformConv."""
    window, groups, filters = _window(op), op.integer("num_group", 1), op.integer("num_filter")
    offset_groups, is_modulated = op.integer("num_deformable_group", 1), "Modulated" in op.type
    op.ignore("im2col_step")
    if is_channels_last(op):
        raise Unsupported("the channels are last")
    x, weight, bias = operands(op, no_bias=False, first=DEFORMABLE[op.type])
    y = b.deform_conv(
        *(x, weight, bias, window, op.inputs[1]),
        mask=op.inputs[2] if is_modulated else None,
        groups=groups,
        offset_groups=offset_groups,
        hard_edges=not is_modulated,
    )
    return _require_filters(y, filters)


@ops.register("Deconvolution")
def deconvolution(b: Builder, op: Op) -> Value:
    """`target_shape` overrides `pad` and `adj`, and needs fixed sizes."""
    window, groups, filters = _window(op), op.integer("num_group", 1), op.integer("num_filter")
    extra, target = (per_axis(op, key, len(window.kernel), 0) for key in ("adj", "target_shape"))
    if is_channels_last(op):
        raise Unsupported("the channels are last")
    x, weight, bias = operands(op, no_bias=True)
    if any(target) and x.rank == len(target) + 2:
        geometry = zip(x.sizes(2), window.strides, window.spans, target, strict=True)
        cuts = [(size - 1) * stride + span - wanted for size, stride, span, wanted in geometry]
        if min(cuts) < 0:
            raise InvalidNode(f"the input {x} is too small for the target_shape {target}")
        window = replace(window, begin=[(cut + 1) // 2 for cut in cuts], end=[cut // 2 for cut in cuts])
    else:
        window = window.extended([-size for size in extra])
    return _require_filters(b.conv_transpose(x, weight, bias, window, groups), filters)
