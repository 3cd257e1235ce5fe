"""Pooling."""

from __future__ import annotations

from onnxport.graph import Builder, Op, Unsupported, Value, Window
from onnxport_keras.ops.layout import has_channels_last, in_stored_order, reshaped, spatial_rank, with_channels_first
from onnxport_keras.ops.table import floats, input_of, mask_of, ops, per_axis, writer_of
from onnxport_keras.ops.windows import padded_at_run_time, padded_window, same_from


def _names(prefix: str) -> list[str]:
    return [f"{prefix}{kind}Pooling{count}D" for kind in ("Average", "Max") for count in (1, 2, 3)]


@ops.register(*_names(""))
def pooling(b: Builder, op: Op) -> Value:
    """An average does not count the padding, except on Theano in Keras 2.0.4 to 2.1.4."""
    count, is_max, writer = spatial_rank(op), op.type.startswith("Max"), writer_of(op)
    kernel = per_axis(op, "pool_size", count)
    strides, padding = per_axis(op, "strides", count, kernel), op.choice("padding", ("valid", "same"))
    are_last, is_theano = has_channels_last(op), padding == "same" and writer.is_theano()

    def compute(x: Value) -> Value:
        window = padded_window(x, padding, kernel, strides)
        if is_theano:
            begin = [size - 2 if size > 2 and size % 2 else size - 1 for size in kernel]
            window = same_from(begin, kernel, strides)
        if window is None:
            return b.op("MaxPool" if is_max else "AveragePool", x, **padded_at_run_time(kernel, strides))
        counts_padding = is_theano and count < 3 and (2, 0, 4) <= writer.versions[0] <= (2, 1, 4)
        return b.max_pool(x, window) if is_max else b.average_pool(x, window, "kernel" if counts_padding else "input")

    return with_channels_first(b, input_of(b, op, count + 2), are_last, compute)


@ops.register(*_names("Global"))
def global_pooling(b: Builder, op: Op) -> Value:
    """`GlobalAveragePooling1D` skips masked steps."""
    count, keep, is_max = spatial_rank(op), op.flag("keepdims", False), "Max" in op.type
    first = 1 if has_channels_last(op) else 2
    x, axes = input_of(b, op, count + 2), range(first, first + count)
    if op.type == "GlobalAveragePooling1D" and (mask := mask_of(b, op)) is not None:
        weights = b.unsqueeze(floats(b, mask), [3 - first])
        return b.div(b.reduce("Sum", b.mul(x, weights), axes, keep=keep), b.reduce("Sum", weights, axes, keep=keep))

    def compute(stored: list[Value], places: list[int]) -> Value:
        if (along := sorted(places[axis] for axis in axes)) == list(range(2, count + 2)):
            return b.op("GlobalMaxPool" if is_max else "GlobalAveragePool", *stored)
        return b.reduce("Max" if is_max else "Mean", stored[0], along)

    y = in_stored_order(b, [x], compute)
    return y if keep else reshaped(b, y, [size for axis, size in enumerate(y.shape) if axis not in axes])


@ops.register(*_names("Adaptive"))
def adaptive_pooling(b: Builder, op: Op) -> Value:
    """Where the output's sizes divide the input's."""
    count = spatial_rank(op)
    sizes, are_last = per_axis(op, "output_size", count), has_channels_last(op)

    def compute(x: Value) -> Value:
        if any(old % new for old, new in zip(x.sizes(2), sizes, strict=True)):
            raise Unsupported("an output size that does not divide the input's")
        kernel = [old // new for old, new in zip(x.sizes(2), sizes, strict=True)]
        window = Window(kernel, kernel, [0] * count, [0] * count)
        return b.max_pool(x, window) if "Max" in op.type else b.average_pool(x, window, "input")

    return with_channels_first(b, input_of(b, op, count + 2), are_last, compute)
