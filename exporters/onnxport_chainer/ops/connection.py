"""Convolutions, and the windows that they share with pooling."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxport.graph import Builder, Op, Value, Window
from onnxport_chainer.ops.shaping import stack
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import Varying, combine, cut, input_shape, output_shape

_TWO_D = {"ksize": ("kh", "kw"), "stride": ("sy", "sx"), "pad": ("ph", "pw"), "dilate": ("dy", "dx")}


def per_axis(op: Op, key: str) -> list[int]:
    """The N-D functions keep a tuple, and the 2-D ones two attributes. Empty if the function has neither."""
    return op.integers(key) if op.has(key) else [op.integer(name) for name in _TWO_D[key] if op.has(name)]


def read_window(op: Op, kernel: Sequence[int] | None = None) -> Window:
    pads = per_axis(op, "pad")
    return Window(kernel or per_axis(op, "ksize"), per_axis(op, "stride"), pads, pads, per_axis(op, "dilate") or None)


def covering(op: Op, window: Window) -> Window:
    """With `cover_all`, Chainer pads the end by `stride - 1` more. On a fixed size, only what is read is added."""
    if not op.flag("cover_all"):
        return window
    extra = []
    for size, span, stride, pad in zip(op.inputs[0].shape[2:], window.spans, window.strides, window.end, strict=True):
        extra.append((span - size - 2 * pad) % stride if isinstance(size, int) else stride - 1)
    return window.extended(extra)


def spread(b: Builder, op: Op, window: Window, transpose: Callable[[Window], Value]) -> Value:
    """A function that runs a window backwards, at the output size that Chainer gave it."""
    op.ignore("outh", "outw", "outs", "cover_all")
    ends = []
    for size, out, span, stride, pad in zip(
        input_shape(op)[2:], output_shape(op)[2:], window.spans, window.strides, window.begin, strict=True
    ):
        ends.append(combine(lambda n, m, s, rest: s * (n - 1) + rest - m, size, out, stride, span - pad))
    # An `outsize` that is taken from another tensor can be anything up to the widest, so make that and cut it.
    widest = [pad - stride + 1 for pad, stride in zip(window.begin, window.strides, strict=True)]
    y = transpose(
        replace(window, end=[w if isinstance(end, Varying) else end for end, w in zip(ends, widest, strict=True)])
    )
    for axis, end in enumerate(ends, 2):
        y = cut(b, op, y, axis, 0, output_shape(op)[axis]) if isinstance(end, Varying) else y
    return y


def _filters(b: Builder, op: Op) -> tuple[Value, Value, Value | None]:
    x, bias = op.inputs[0], op.optional(2)
    return x, b.cast(op.inputs[1], x.dtype), bias and b.cast(bias, x.dtype)


@ops.register("Convolution2DFunction", "ConvolutionND")
def convolution(b: Builder, op: Op) -> Value:
    """With groups, dilation and `cover_all`."""
    x, weight, bias = _filters(b, op)
    return b.conv(x, weight, bias, covering(op, read_window(op, weight.sizes(2))), op.integer("groups", 1))


@ops.register("Deconvolution2DFunction", "DeconvolutionND")
def deconvolution(b: Builder, op: Op) -> Value:
    """With groups, dilation and `outsize`."""
    x, weight, bias = _filters(b, op)
    groups = op.integer("groups", 1)
    return spread(b, op, read_window(op, weight.sizes(2)), lambda w: b.conv_transpose(x, weight, bias, w, groups))


def patches(b: Builder, x: Value, window: Window, padding: float = 0.0) -> Value:
    """(batch, channels, the window's cells, positions...)."""
    x = b.pad(x, window.begin, window.end, value=padding)
    cells = []
    for cell in itertools.product(*map(range, window.kernel)):
        axes = zip(cell, window.steps, window.spans, window.strides, strict=True)
        cuts = [slice(index * step, index * step + 1 - span or None, stride) for index, step, span, stride in axes]
        cells.append(b.slice(x, dict(enumerate(cuts, 2))))
    return stack(b, cells, 2)


@ops.register("Im2Col")
def image_to_columns(b: Builder, op: Op) -> Value:
    columns = patches(b, op.inputs[0], covering(op, read_window(op)))
    return b.reshape(columns, [columns.shape[0], columns.size(1) * columns.size(2), *columns.shape[3:]])


@ops.register("LocalConvolution2DFunction")
def local_convolution(b: Builder, op: Op) -> Value:
    x, weight, bias = _filters(b, op)
    outputs, rows, columns, _, *kernel = weight.sizes()
    cells = patches(b, x, Window(kernel, per_axis(op, "stride"), [0, 0], [0, 0]))
    cells = b.slice(cells, {3: slice(rows), 4: slice(columns)})
    by_position = b.transpose(b.reshape(cells, [x.shape[0], -1, rows * columns]), [2, 0, 1])
    filters = b.transpose(b.reshape(weight, [outputs, rows * columns, -1]), [1, 2, 0])
    y = b.reshape(b.move_axis(b.op("MatMul", by_position, filters), 0, 2), [x.shape[0], outputs, rows, columns])
    return y if bias is None else b.add(y, bias)
