"""Layers that only move data."""

from __future__ import annotations

from typing import Any

from onnxport.graph import BadAttribute, Builder, Dim, InvalidNode, Op, Value
from onnxport_keras.ops.layout import has_channels_last, reshaped, says_channels_last, spatial_rank, with_channels_first
from onnxport_keras.ops.table import ops, tensors_of


@ops.register("Flatten")
def flatten(b: Builder, op: Op) -> Value:
    """With `data_format="channels_first"`, it moves the channels to the end first."""
    are_first = not says_channels_last(op)
    (x,) = tensors_of(op)
    x = b.move_axis(x, 1, -1) if are_first and x.rank > 1 else x
    if all(isinstance(size, int) for size in x.shape[1:]):
        return reshaped(b, x, [x.shape[x.axis(0)], -1])
    return b.flatten(x)


@ops.register("Reshape")
def reshape(b: Builder, op: Op) -> Value:
    sizes: list[Dim] = [*op.integers("target_shape")]
    (x,) = tensors_of(op)
    return reshaped(b, x, [x.shape[x.axis(0)], *sizes])


@ops.register("Permute")
def permute(b: Builder, op: Op) -> Value:
    return b.transpose(tensors_of(op)[0], [0, *op.integers("dims")])


@ops.register("RepeatVector")
def repeat_vector(b: Builder, op: Op) -> Value:
    count, (x,) = op.integer("n"), tensors_of(op)
    return b.tile(b.unsqueeze(x, [1]), [1, count, 1])


@ops.register(*(f"{kind}{count}D" for kind in ("ZeroPadding", "Cropping") for count in (1, 2, 3)))
def pad_or_crop(b: Builder, op: Op) -> Value:
    count, key = spatial_rank(op), "cropping" if op.type.startswith("Cropping") else "padding"
    sides, sign = _sides(op.raw(key), count, key), -1 if key == "cropping" else 1
    are_last, (x,) = has_channels_last(op), tensors_of(op)
    if x.rank != count + 2:
        raise InvalidNode(f"its input {x} needs {count + 2} axes")
    begin, end = ([sign * side[which] for side in sides] for which in (0, 1))
    # With the channels first, a runtime can merge the padding into the convolution that usually follows.
    if 0 in (y := with_channels_first(b, x, are_last, lambda z: b.pad(z, begin, end))).shape:
        raise InvalidNode(f"it leaves nothing of its input {x}")
    return y


def _sides(saved: Any, count: int, key: str) -> list[list[int]]:
    """The amounts before and after each axis. One number stands for both."""
    axes = [saved] * count if count == 1 or not isinstance(saved, list) else saved
    sides = [side if isinstance(side, list) else [side, side] for side in axes]
    amounts = [amount for side in sides for amount in side]
    if [len(side) for side in sides] != [2] * count or not all(type(n) is int and 0 <= n < 2**31 for n in amounts):
        raise BadAttribute(f"{key} cannot be {saved!r:.40}")
    return sides
