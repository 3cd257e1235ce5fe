"""Convolutions of every kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnxport.graph import BadAttribute, Builder, InvalidNode, Op, Unsupported, Value, Window, require_size
from onnxport_keras.ops.activations import activation
from onnxport_keras.ops.layout import has_channels_last, spatial_rank, with_channels_first
from onnxport_keras.ops.table import input_of, ops, optional_weight, per_axis, weight, writer_of
from onnxport_keras.ops.windows import padded_at_run_time, padded_window, same_from


class Convolver:
    """A layer's settings, which it applies to tensors that have their channels first."""

    def __init__(self, b: Builder, op: Op) -> None:
        self._b, self._op, count = b, op, spatial_rank(op)
        self.kernel = per_axis(op, "kernel_size", count)
        self.strides, self.dilations = (per_axis(op, key, count, [1]) for key in ("strides", "dilation_rate"))
        self.spans = [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True)]
        self.padding = op.choice("padding", ("valid", "same", "causal", "full"))
        self.are_channels_last = has_channels_last(op)

    def filters(
        self,
        name: str,
        inputs: int | str,
        outputs: int,
        kernel: Sequence[int] | None = None,
        *,
        is_depthwise: bool = False,
    ) -> Value:
        """A weight that Keras stores as (kernel..., inputs, outputs), as (outputs, inputs, kernel...).

        Theano's convolution mirrors its kernel, and ONNX's does not. Keras undoes that for a depthwise one.
        """
        sizes = self.kernel if kernel is None else kernel
        stored = weight(self._b, self._op, name, [*sizes, inputs, outputs])
        is_mirrored = max(sizes) > 1 and not is_depthwise and writer_of(self._op).is_theano()
        array = np.flip(stored.array, tuple(range(len(sizes)))) if is_mirrored else stored.array
        return self._b.folded(stored, np.moveaxis(array, (-1, -2), (0, 1)))

    def depthwise_filters(self, name: str, channels: int) -> Value:
        filters = self.filters(name, channels, self._op.integer("depth_multiplier", 1), is_depthwise=True)
        return self._b.folded(filters, filters.array.swapaxes(0, 1).reshape(-1, 1, *self.kernel))

    def apply(self, x: Value, filters: Value, bias: Value | None, groups: int = 1) -> Value:
        b, window = self._b, padded_window(x, self.padding, self.kernel, self.strides, self.dilations)
        if self.padding == "same" and max(self.kernel) > 1 and writer_of(self._op).is_theano():
            window = same_from([span // 2 for span in self.spans], self.kernel, self.strides, self.dilations)
            if self._op.type.startswith("Separable"):  # Keras cut nothing off there, so an even kernel adds a step
                window = replace(window, end=window.begin)
        if window is None:
            return b.op(
                "Conv", x, filters, bias, group=groups, **padded_at_run_time(self.kernel, self.strides, self.dilations)
            )
        return b.conv(x, filters, bias, window, groups)

    def run(self, compute: Callable[[Value], Value]) -> Value:
        """The whole layer, of which `compute` is all but the layout and the activation."""
        activate = activation(self._b, self._op)
        x = input_of(self._b, self._op, len(self.kernel) + 2)
        return activate(with_channels_first(self._b, x, self.are_channels_last, compute))


@ops.register("Conv1D", "Conv2D", "Conv3D")
def convolution(b: Builder, op: Op) -> Value:
    """Also Keras 1's `Convolution2D`, `AtrousConvolution2D` and the like. Theano's kernels are mirrored."""
    layer, outputs, groups = Convolver(b, op), op.integer("filters"), op.integer("groups", 1)
    if groups < 1:
        raise BadAttribute("groups must be positive")

    def compute(x: Value) -> Value:
        filters = layer.filters("kernel", x.size(1) // groups, outputs)
        return layer.apply(x, filters, optional_weight(b, op, "bias", [outputs]), groups)

    return layer.run(compute)


@ops.register("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise_convolution(b: Builder, op: Op) -> Value:
    op.ignore("groups", "filters")
    layer = Convolver(b, op)

    def compute(x: Value) -> Value:
        filters = layer.depthwise_filters("kernel", x.size(1))
        return layer.apply(x, filters, optional_weight(b, op, "bias", filters.shape[:1]), x.size(1))

    return layer.run(compute)


@ops.register("SeparableConv1D", "SeparableConv2D")
def separable_convolution(b: Builder, op: Op) -> Value:
    op.ignore("groups")
    layer, outputs = Convolver(b, op), op.integer("filters")
    ones, zeros = [1] * len(layer.kernel), [0] * len(layer.kernel)

    def compute(x: Value) -> Value:
        y = layer.apply(x, layer.depthwise_filters("depthwise_kernel", x.size(1)), None, x.size(1))
        filters = layer.filters("pointwise_kernel", y.size(1), outputs, ones)
        return b.conv(y, filters, optional_weight(b, op, "bias", [outputs]), Window(ones, ones, zeros, zeros))

    return layer.run(compute)


@ops.register("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")
def transposed_convolution(b: Builder, op: Op) -> Value:
    """Also Keras 1's `Deconvolution2D`."""
    op.ignore("groups")
    layer, outputs = Convolver(b, op), op.integer("filters")
    if layer.padding == "causal":
        raise BadAttribute("a transposed convolution cannot be causal")

    def compute(x: Value) -> Value:
        begin, end = zip(*(_cuts(op, layer, x, axis, span) for axis, span in enumerate(layer.spans)), strict=True)
        filters, bias = layer.filters("kernel", outputs, x.size(1)), optional_weight(b, op, "bias", [outputs])
        return b.conv_transpose(x, filters, bias, Window(layer.kernel, layer.strides, begin, end, layer.dilations))

    return layer.run(compute)


def _cuts(op: Op, layer: Convolver, x: Value, axis: int, span: int) -> tuple[int, int]:
    """What is cut from each end of the full result. That is the padding of the convolution that this one undoes."""
    stride, count = layer.strides[axis], len(layer.kernel)
    pad = {"valid": 0, "same": span // 2, "full": span - 1}[layer.padding]
    if op.has("output_shape"):
        sizes = op.raw("output_shape")
        size = (
            sizes[1 + axis + (not layer.are_channels_last)]
            if isinstance(sizes, list) and len(sizes) == count + 2
            else None
        )
        if not isinstance(size, int):
            raise BadAttribute(f"output_shape cannot be {sizes!r:.40}")
        total = (x.size(axis + 2) - 1) * stride + span - size
    elif op.has("output_padding"):
        spare = op.integers("output_padding")
        total = 2 * pad - spare[axis if len(spare) == count else 0] if spare else 2 * pad
    else:
        total = {"valid": min(span - stride, 0), "same": span - stride, "full": 2 * span - 2}[layer.padding]
    begin = max(total, 0) // 2 if layer.padding == "same" and not writer_of(op).is_theano() else pad
    return begin, total - begin


@ops.register("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(b: Builder, op: Op) -> Value:
    """With `implementation=1`, which is the default."""
    count, outputs, activate = spatial_rank(op), op.integer("filters"), activation(b, op)
    if op.integer("implementation", 1) != 1 or op.choice("padding", ("valid",)) != "valid":
        raise Unsupported("an implementation other than 1")
    kernel, strides, are_last = (
        per_axis(op, "kernel_size", count),
        per_axis(op, "strides", count, [1]),
        has_channels_last(op),
    )
    x = input_of(b, op, count + 2)
    require_size([*x.sizes(1), *kernel], "the patches of a locally connected layer")
    cells = np.arange(math.prod(x.sizes(1))).reshape(x.sizes(1))
    spatial = tuple(range(count)) if are_last else tuple(range(1, count + 1))
    if any(cells.shape[axis] < size for axis, size in zip(spatial, kernel, strict=True)):
        raise InvalidNode(f"the input {x} is smaller than the kernel {kernel}")
    patches = np.lib.stride_tricks.sliding_window_view(cells, kernel, spatial)
    patches = np.moveaxis(patches, count, -1) if are_last else np.moveaxis(patches, 0, count)
    patches = patches[tuple(slice(None, None, stride) for stride in strides)]
    sizes, positions = patches.shape[:count], math.prod(patches.shape[:count])
    rows = b.move_axis(b.gather(b.flatten(x), b.const(patches.reshape(positions, -1)), 1), 0, 1)
    y = b.move_axis(b.op("MatMul", rows, weight(b, op, "kernel", [positions, rows.shape[2], outputs])), 0, 1)
    y = b.reshape(y, [x.shape[0], *sizes, outputs])
    y = y if are_last else b.move_axis(y, -1, 1)
    bias = optional_weight(b, op, "bias", [*sizes, outputs])
    return activate(y if bias is None else b.add(y, b.reshape(bias, y.shape[1:])))
