"""Keras puts the channels last, and ONNX's convolutions put them first.

Every converter returns a tensor in Keras's order, so a convolution ends with a transpose. The next layer looks through
that transpose and works on what lies behind it. The transposes that nothing reads are then dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value
from onnxport_keras.ops.table import writer_of


def spatial_rank(op: Op) -> int:
    """The 2 of `Conv2DTranspose`."""
    return int(next(letter for letter in op.type if letter.isdigit()))


def has_channels_last(op: Op) -> bool:
    writer = writer_of(op)
    if writer.generation == "keras1" and spatial_rank(op) > 1 and not op.has("data_format"):
        return writer.usual_ordering() == "tf"
    return says_channels_last(op)


def says_channels_last(op: Op) -> bool:
    """By `data_format` alone, for a layer that never took Keras 1's usual ordering."""
    return op.choice("data_format", ("channels_last", "channels_first")) == "channels_last"


def with_channels_first(b: Builder, x: Value, are_last: bool, compute: Callable[[Value], Value]) -> Value:
    return b.move_axis(compute(b.move_axis(x, -1, 1)), 1, -1) if are_last else compute(x)


def in_stored_order(b: Builder, values: Sequence[Value], compute: Callable[[list[Value], list[int]], Value]) -> Value:
    """Apply `compute` behind the values' transposes. It is also given where each of Keras's axes lies there.

    The values broadcast as in NumPy, and the result has as many axes as they do.
    """
    rank = max(value.rank for value in values)
    makers = (value.made_by("Transpose") for value in values if value.rank == rank)
    if (maker := next(filter(None, makers), None)) is None:
        return compute(list(values), list(range(rank)))
    places = list(maker.attributes["perm"])
    back = [places.index(axis) for axis in range(rank)]
    stored = [_turned(b, b.unsqueeze(x, range(rank - x.rank)), back) if x.rank else x for x in values]
    return b.transpose(compute(stored, places), places)


def each(b: Builder, compute: Callable[..., Value], *values: Value) -> Value:
    """For a function of single elements."""
    return in_stored_order(b, values, lambda stored, _: compute(*stored))


def reshaped(b: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    maker = x.made_by("Transpose")
    moves_nothing = maker is not None and _keeps_order(maker.inputs[0], maker.attributes["perm"])
    return b.reshape(maker.inputs[0] if maker and moves_nothing else x, dims)


def along(b: Builder, vector: Value, x: Value, axes: Sequence[int]) -> Value:
    """A weight whose axes are these axes of `x`, in a shape that broadcasts against it."""
    if vector.rank != len(axes) or len(set(axes)) != len(axes):
        raise InvalidNode(f"the weight {vector} does not fit the axes {list(axes)} of {x}")
    first = min(axes, default=x.rank)
    return b.unsqueeze(vector, [axis - first for axis in range(first, x.rank) if axis not in axes])


def _turned(b: Builder, x: Value, order: Sequence[int]) -> Value:
    if x.made_by("Transpose") or not _keeps_order(x, order):
        return b.transpose(x, order)
    return b.reshape(x, [x.shape[axis] for axis in order])


def _keeps_order(x: Value, order: Sequence[int]) -> bool:
    moved = [axis for axis in order if x.shape[axis] != 1]
    return moved == sorted(moved)
