"""Normalisation, and the layers that scale a model's input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxport.graph import BadAttribute, Builder, InvalidNode, Op, Unsupported, Value
from onnxport_keras.ops.layout import along, each, in_stored_order
from onnxport_keras.ops.table import (
    input_of,
    is_training,
    keep_mask,
    mask_of,
    node_of,
    ops,
    optional_weight,
    weight,
    writer_of,
)

_EPSILON = 1e-7
"""Keras's own `epsilon()`."""


def _axes(op: Op, x: Value) -> list[int]:
    return sorted({x.axis(axis) for axis in op.integers("axis", [-1])})


def _per_channel(b: Builder, op: Op, name: str, x: Value, axes: list[int], default: float) -> Value:
    """Over several axes, some versions save it with a size of 1 for each other axis."""
    shape = [x.size(axis) for axis in axes]
    found = optional_weight(b, op, name, None if len(axes) > 1 and node_of(op).layer.arrays else shape)
    return b.reshape(found or b.full(shape, default), shape)


def _scale_and_shift(b: Builder, op: Op, x: Value, axes: list[int]) -> tuple[Value, Value]:
    return _per_channel(b, op, "gamma", x, axes, 1), _per_channel(b, op, "beta", x, axes, 0)


def variance_along(b: Builder, x: Value, axes: Sequence[int], *, keep: bool = True) -> Value:
    centred = b.sub(x, b.reduce("Mean", x, axes))
    return b.reduce("Mean", b.mul(centred, centred), axes, keep=keep)


def _deviation(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    return b.op("Sqrt", b.add(variance_along(b, x, axes), epsilon))


def _over_deviation(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    """Keras 1 added epsilon both before and after the root."""
    return b.div(b.sub(x, b.reduce("Mean", x, axes)), b.add(_deviation(b, x, axes, epsilon), epsilon))


def _affine(b: Builder, x: Value, scale: Value, shift: Value, axes: list[int]) -> Value:
    return each(b, lambda y, a, c: b.add(b.mul(y, a), c), x, along(b, scale, x, axes), along(b, shift, x, axes))


def _standardised(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    return in_stored_order(b, [x], lambda stored, places: b.standardise(stored[0], [places[n] for n in axes], epsilon))


@ops.register("BatchNormalization", "SyncBatchNormalization")
def batch_normalisation(b: Builder, op: Op) -> Value:
    """It uses the batch's own statistics if the model calls it with `training=True`, or in Keras 1's mode 2."""
    keep_mask(b, op)
    op.ignore("momentum", "synchronized", "renorm_momentum", "fused", "virtual_batch_size")
    if op.flag("renorm", False):
        raise Unsupported("batch renormalisation")
    epsilon, mode, writer = op.number("epsilon", 1e-3), op.integer("mode", 0), writer_of(op)
    x = input_of(b, op)
    axes = _axes(op, x)
    scale, shift = _scale_and_shift(b, op, x, axes)
    if mode == 1:
        return b.add(b.mul(_over_deviation(b, x, [-1], epsilon), scale), shift)
    has_deviation = writer.versions[1] < (1, 0, 6) or (writer.versions[1] == (1, 0, 6) and writer.is_theano())
    has_deviation &= writer.generation == "keras1"  # later ones save the variance under the name `running_std`
    if mode == 2 or (is_training(op) and (writer.is_standalone or node_of(op).layer.is_trainable)):
        others = [axis for axis in range(x.rank) if axis not in axes]
        y = (_over_deviation if has_deviation else _standardised)(b, x, others, epsilon)
        return _affine(b, y, scale, shift, axes)
    mean, variance = (_per_channel(b, op, f"moving_{name}", x, axes, 0) for name in ("mean", "variance"))
    if has_deviation:
        variance = b.folded(variance, np.square(variance.array + epsilon) - epsilon)

    def compute(stored: list[Value], places: list[int]) -> Value:
        (y,), own = stored, [places[axis] for axis in axes]
        if own == [1]:
            return b.batch_norm(y, scale, shift, mean, variance, epsilon)
        with np.errstate(all="ignore"):
            factor = b.folded(scale, scale.array / np.sqrt(variance.array + np.float32(epsilon)))
        order = np.argsort(own).tolist()
        factor, offset = (
            along(b, b.transpose(v, order), y, sorted(own)) for v in (factor, b.sub(shift, b.mul(mean, factor)))
        )
        return b.add(b.mul(y, factor), offset)

    return in_stored_order(b, [x], compute)


@ops.register("LayerNormalization")
def layer_normalisation(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    epsilon, is_scaled_only = op.number("epsilon", 1e-3), op.flag("rms_scaling", False)
    x = input_of(b, op)
    axes = _axes(op, x)
    scale, shift = _scale_and_shift(b, op, x, axes)
    if is_scaled_only:
        return b.mul(b.div(x, _deviation(b, x, axes, epsilon)), along(b, scale, x, axes))
    if axes and axes == list(range(axes[0], x.rank)):
        return b.layer_norm(x, axes[0], epsilon, scale, shift)
    return _affine(b, _standardised(b, x, axes, epsilon), scale, shift, axes)


@ops.register("RMSNormalization")
def rms_normalisation(b: Builder, op: Op) -> Value:
    epsilon, x = op.number("epsilon", 1e-6), input_of(b, op)
    axes = _axes(op, x)
    root = b.op("Sqrt", b.add(b.reduce("Mean", b.mul(x, x), axes), epsilon))
    return b.mul(b.div(x, root), weight(b, op, "scale", [x.shape[axis] for axis in axes]))


@ops.register("GroupNormalization")
def group_normalisation(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    groups, epsilon, x = op.integer("groups"), op.number("epsilon", 1e-3), input_of(b, op)
    if mask_of(b, op) is not None:
        raise Unsupported("group normalisation under a mask")
    axis = x.axis(op.integer("axis", -1))
    scale, shift = _scale_and_shift(b, op, x, [axis])
    y = b.group_norm(b.move_axis(x, axis, 1), x.size(axis) if groups == -1 else groups, epsilon, scale, shift)
    return b.move_axis(y, 1, axis)


def unit_length(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    """`epsilon` is the least sum of squares."""
    return b.div(x, b.op("Sqrt", b.clip(b.reduce("Sum", b.mul(x, x), axes), epsilon, None)))


@ops.register("UnitNormalization")
def unit_normalisation(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    x = input_of(b, op)
    return unit_length(b, x, _axes(op, x), 1e-24 if writer_of(op).versions[1] >= (3, 6, 0) else 1e-12)


def _numbers(b: Builder, op: Op, key: str, default: float) -> Value:
    try:
        return b.const(np.array(op.raw(key, default), np.float32))
    except (TypeError, ValueError, OverflowError):
        raise BadAttribute(f"the attribute {key!r} is not an array of numbers") from None


@ops.register("Normalization")
def normalisation(b: Builder, op: Op) -> Value:
    """With the statistics from `adapt`, or with those that it was given."""
    if writer_of(op).generation == "keras3":
        keep_mask(b, op)
    is_inverted, x = op.flag("invert", False), input_of(b, op)
    axes = _axes(op, x) if op.has("axis") else []
    shape = [x.size(axis) for axis in axes]
    if op.has("mean"):
        mean, variance = (_numbers(b, op, key, 0) for key in ("mean", "variance"))
    else:
        mean, variance = (weight(b, op, name, shape) for name in ("mean", "variance"))
    try:
        centre, spread = (np.broadcast_to(value.array, shape) for value in (mean, variance))
    except ValueError:
        raise InvalidNode(f"the mean {mean} and variance {variance} do not fit the axes {axes} of {x}") from None
    with np.errstate(invalid="ignore"):
        arrays = centre, np.maximum(np.sqrt(spread), np.float32(_EPSILON))
    mean, deviation = (along(b, b.const(array), x, axes) for array in arrays)
    if is_inverted:
        return each(b, lambda y, m, d: b.add(b.mul(y, d), m), x, mean, deviation)
    return each(b, lambda y, m, d: b.div(b.sub(y, m), d), x, mean, deviation)


@ops.register("Rescaling")
def rescaling(b: Builder, op: Op) -> Value:
    if writer_of(op).generation == "keras3":
        keep_mask(b, op)
    scale, offset = _numbers(b, op, "scale", 1), _numbers(b, op, "offset", 0)
    y = each(b, b.mul, input_of(b, op), scale)
    return each(b, b.add, y, offset) if offset.array.any() else y
