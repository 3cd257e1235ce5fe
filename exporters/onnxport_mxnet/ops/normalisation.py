"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Value
from onnxport_mxnet.ops.table import ops, require_rank
from onnxport_mxnet.upgrades import EPSILON_OUTSIDE_ROOT
from onnxport_mxnet.weights import BATCH_NORMS


def _require_per_channel(x: Value, axis: int, *parts: Value) -> None:
    channels = x.shape[x.axis(axis)]
    if any(part.rank != 1 or (isinstance(channels, int) and part.shape != (channels,)) for part in parts):
        raise InvalidNode(f"the scale and bias {parts[0]} do not fit axis {axis} of {x}")


@ops.register(*BATCH_NORMS)
def batch_norm(b: Builder, op: Op) -> Value:
    """With the stored statistics. `fix_gamma`, which is the default, replaces the stored scale with ones."""
    op.ignore("momentum", "use_global_stats", "output_mean_var", "ndev", "key")
    epsilon, axis, is_unscaled = op.number("eps", 1e-3), op.integer("axis", 1), op.flag("fix_gamma", True)
    x, *parts = op.take(5)
    scale, bias, mean, variance = (b.cast(part, x.dtype) for part in parts)
    if is_unscaled:
        scale = b.full(bias.shape, 1, x.dtype)
    return b.move_axis(b.batch_norm(b.move_axis(x, axis, 1), scale, bias, mean, variance, epsilon), 1, axis)


@ops.register("InstanceNorm")
def instance_norm(b: Builder, op: Op) -> Value:
    epsilon = op.number("eps", 1e-3)
    x, scale, bias = op.take(3)
    require_rank(x, 3, 4, 5)
    _require_per_channel(x, 1, scale, bias)
    return b.op("InstanceNormalization", x, scale, bias, epsilon=epsilon)


@ops.register("LayerNorm")
def layer_norm(b: Builder, op: Op) -> Value:
    op.ignore("output_mean_var")
    epsilon, axis = op.number("eps", 1e-5), op.integer("axis", -1)
    x, scale, bias = op.take(3)
    _require_per_channel(x, axis, scale, bias)
    return b.move_axis(b.layer_norm(b.move_axis(x, axis, -1), -1, epsilon, scale, bias), -1, axis)


@ops.register("GroupNorm")
def group_norm(b: Builder, op: Op) -> Value:
    """The scale and bias are per group, as in MXNet 1, or per channel, as in MXNet 2."""
    op.ignore("output_mean_var")
    epsilon, groups = op.number("eps", 1e-5), op.integer("num_groups", 1)
    x, scale, bias = op.take(3)
    if groups > 0 and scale.shape == bias.shape == (groups,):
        scale, bias = (b.folded(part, np.repeat(part.array, x.size(1) // groups)) for part in (scale, bias))
    _require_per_channel(x, 1, scale, bias)
    return b.group_norm(x, groups, epsilon, scale, bias)


@ops.register("L2Normalization")
def l2_normalisation(b: Builder, op: Op) -> Value:
    epsilon, mode = op.number("eps", 1e-10), op.choice("mode", ("instance", "channel", "spatial"))
    is_outside = op.flag(EPSILON_OUTSIDE_ROOT, False)
    (x,) = op.take(1)
    axes = {"instance": range(1, x.rank), "channel": range(1, 2), "spatial": range(2, x.rank)}[mode]
    squares = b.reduce("SumSquare", x, axes)
    return b.div(x, b.add(b.op("Sqrt", squares), epsilon) if is_outside else b.op("Sqrt", b.add(squares, epsilon)))


@ops.register("LRN")
def local_response(b: Builder, op: Op) -> Value:
    settings = op.number("alpha", 1e-4), op.number("beta", 0.75), op.number("knorm", 2)
    return b.lrn(op.take(1)[0], op.integer("nsize"), *settings)


@ops.register("_image_to_tensor")
def to_tensor(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    require_rank(x, 3, 4)
    return b.div(b.move_axis(b.cast(x, np.float32), -1, -3), 255)


@ops.register("_image_normalize")
def normalise_image(b: Builder, op: Op) -> Value:
    settings = op.numbers("mean", [0]), op.numbers("std", [1])
    (x,) = op.take(1)
    require_rank(x, 3, 4)
    mean, deviation = (b.const(np.reshape(part[: x.size(-3)], (-1, 1, 1)), x.dtype) for part in settings)
    return b.div(b.sub(x, mean), deviation)
