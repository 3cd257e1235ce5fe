"""Rules for convolution and pooling. All of them spell out the window, because defaults and `auto_pad` are misread."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxport._portable.call import Call, rule
from onnxport._portable.layout import crop
from onnxport.graph._builder import Builder
from onnxport.graph._values import Unsupported, Value
from onnxport.graph._windows import Window, coverage

# In elements. The zeros in such kernels cost time in every runtime.
_LARGEST_DENSE_KERNEL = 1 << 24
_LARGEST_FILLED_KERNEL = 1 << 20


def _window(call: Call) -> Window:
    kernel = call.get("kernel_shape") or call.inputs[1].sizes(2)
    count = len(kernel)
    pads = call.get("pads", [0] * 2 * count)
    window = Window(kernel, call.get("strides", [1] * count), pads[:count], pads[count:], call.get("dilations"))
    auto_pad = call.get("auto_pad", b"NOTSET")
    if not auto_pad.startswith(b"SAME"):
        return window
    if call.op_type == "ConvTranspose":
        raise Unsupported("auto_pad")
    totals = [
        max(span - 1 - (0 if stride == 1 else (call.x.size(axis) - 1) % stride), 0)
        for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True), 2)
    ]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    begin, end = (small, large) if auto_pad == b"SAME_UPPER" else (large, small)
    return replace(window, begin=begin, end=end)


def _convolve(b: Builder, call: Call, weight: Value, window: Window, groups: int) -> Value:
    """A bias is read only in two dimensions."""
    x, bias = call.x, call.inputs[2] if len(call.inputs) > 2 else None
    apart = bias is not None and x.rank != 4
    y = b.op(call.op_type, x, weight, None if apart else bias, group=groups, **window.attributes())
    return b.add(y, b.align(bias, y.rank, 1)) if apart and bias is not None else y


def _one_column_wide(b: Builder, call: Call, two_dimensional: Callable[[Builder, Call], Value]) -> Value:
    """Apply a rule to a 1-D node as to an image of width 1."""
    window = _window(call)
    lifted = Window([*window.kernel, 1], [*window.strides, 1], [*window.begin, 0], [*window.end, 0], [*window.steps, 1])
    attributes = call.attributes | lifted.attributes() | {"auto_pad": b"NOTSET"}
    attributes["output_padding"] = [*call.get("output_padding", [0]), 0]
    operands = [b.unsqueeze(value, [3]) if value.rank == 3 else value for value in call.inputs]
    y = two_dimensional(b, replace(call, operands=operands, attributes=attributes))
    return b.reshape(y, y.shape[:3])


@rule("Conv")
def conv(b: Builder, call: Call) -> Value:
    """Dilation is not read everywhere, so a small kernel gets its holes as zeros."""
    window, weight = _window(call), call.inputs[1]
    if max(window.steps) > 1 and math.prod([*weight.sizes(0, 2), *window.spans]) <= _LARGEST_FILLED_KERNEL:
        filled = np.zeros([*weight.sizes(0, 2), *window.spans], weight.dtype)
        filled[tuple(slice(None, None, step) for step in (1, 1, *window.steps))] = weight.array
        weight, window = b.folded(weight, filled), replace(window, kernel=window.spans, dilations=None)
    return _convolve(b, call, weight, window, call.get("group", 1))


@rule("ConvTranspose")
def conv_transpose(b: Builder, call: Call) -> Value:
    """Pads, output padding and groups are misread. So compute the whole result with a dense kernel, and crop it."""
    if call.x.rank == 3:
        return _one_column_wide(b, call, conv_transpose)
    window, weight, groups = _window(call), call.inputs[1], call.get("group", 1)
    if call.get("output_shape") or max(window.steps) > 1:
        raise Unsupported("output_shape or dilation")
    extra = call.get("output_padding", [0] * len(window.kernel))
    surplus = [high - more for high, more in zip(window.end, extra, strict=True)]
    if min(surplus) < 0:  # zeros at the kernel's end lengthen the result
        zeros = [(0, 0), (0, 0), *((0, max(-amount, 0)) for amount in surplus)]
        weight = b.folded(weight, np.pad(weight.array, zeros))
    if groups > 1 and weight.array.size * groups <= _LARGEST_DENSE_KERNEL:
        weight, groups = _dense(b, weight, groups), 1
    y = _convolve(b, call, weight, replace(window.unpadded(), kernel=weight.sizes(2)), groups)
    return crop(b, y, list(window.begin), [max(amount, 0) for amount in surplus])


def _dense(b: Builder, weight: Value, groups: int) -> Value:
    """The groups as blocks along the diagonal of one kernel."""
    takes, gives = weight.size(0) // groups, weight.size(1)
    dense = np.zeros([takes * groups, gives * groups, *weight.sizes(2)], weight.dtype)
    for group, block in enumerate(np.split(weight.array, groups)):
        dense[group * takes : (group + 1) * takes, group * gives : (group + 1) * gives] = block
    return b.folded(weight, dense)


@rule("MaxPool")
def max_pool(b: Builder, call: Call) -> Value:
    return b.op("MaxPool", call.x, **_window(call).attributes())


@rule("AveragePool")
def average_pool(b: Builder, call: Call) -> Value:
    """The padding may be counted whatever the node says. So count it, and divide by the share that is not padding."""
    x, window = call.x, _window(call)
    if not any([*window.begin, *window.end]):
        return b.op("AveragePool", x, **window.attributes())
    if x.rank == 3:
        return _one_column_wide(b, call, average_pool)

    def counting_padding(value: Value) -> Value:
        if value.rank == 4:  # a Pad of its own cannot be mistaken for auto_pad
            return b.op("AveragePool", b.pad(value, window.begin, window.end), **window.unpadded().attributes())
        return b.op("AveragePool", value, count_include_pad=1, **window.attributes())

    if call.get("count_include_pad"):
        return counting_padding(x)
    if all(isinstance(size, int) for size in x.shape[2:]):
        return b.div(counting_padding(x), b.const(coverage(window, x.sizes(2)), x.dtype))
    call.require_float32()
    return b.div(counting_padding(x), counting_padding(b.clip(x, 1, 1)))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, call: Call) -> Value | list[Value]:
    """Read only in two dimensions."""
    if call.x.rank == 4:
        return call.copy(b)
    return b.reduce("Max" if call.op_type == "GlobalMaxPool" else "Mean", call.x, range(2, call.x.rank))
