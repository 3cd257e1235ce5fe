"""Layers that hold another layer, but for the recurrent ones."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport.graph import Builder, InvalidNode, Op, Unsupported, Value
from onnxport_keras.nodes import UNFOLD
from onnxport_keras.ops.recurrent import passes_masks_on
from onnxport_keras.ops.table import (
    Context,
    any_true,
    give_mask,
    masks_of,
    node_of,
    ops,
    part_of,
    require_read,
    tensors_of,
    writer_of,
)


@ops.register("TimeDistributed")
def time_distributed(b: Builder, op: Op) -> list[Value]:
    """Around any layer or model. The steps join the batch while that runs."""
    values = tensors_of(op, 1, 2**16)
    for index, mask in enumerate(masks_of(b, op)):
        if mask is not None and mask.rank > 2:
            give_mask(op, _folded(b, mask), index)
    return [_folded(b, x) for x in values]


def _folded(b: Builder, x: Value) -> Value:
    if x.rank < 2:
        raise InvalidNode(f"its input {x} has no axis of steps")
    if (maker := x.made_by("Reshape")) and maker.inputs[0].shape[1:] == x.shape[2:]:
        return maker.inputs[0]  # the layer before was distributed too, and its transposes can now cancel
    return b.reshape(x, [-1, *x.shape[2:]])


@ops.register(UNFOLD)
def unfold(b: Builder, op: Op) -> list[Value]:
    """The second half of TimeDistributed."""
    x, *results = tensors_of(op, 2, 2**16)
    outer, *inner = (masks_of(b, op)[0], *map(op.context(Context).masks.get, op.node.inputs[1 : len(results) + 1]))
    for index, mask in enumerate(inner):
        if writer_of(op).generation in ("keras1", "keras3"):
            give_mask(op, outer if passes_masks_on(op, outer) else None, index)
        elif mask is not None:
            give_mask(op, b.reshape(mask, [*x.shape[:2], *mask.shape[1:]]), index)
        elif outer is not None:
            give_mask(op, any_true(b, outer, range(2, outer.rank)), index)
    return [b.reshape(y, [*x.shape[:2], *y.shape[1:]]) for y in results]


@ops.register("SpectralNormalization")
def spectral_normalisation(b: Builder, op: Op) -> Value | Sequence[Value | None]:
    """The saved kernel is already normalised."""
    op.ignore("power_iterations")
    inner = part_of(op, node_of(op).layer.inner[0])
    if inner.type not in ops.converters:
        raise Unsupported(f"it wraps {inner.type!r:.60}, which has no converter")
    node_of(inner).outputs = []  # this wrapper passes no mask on
    y = ops.converters[inner.type](b, inner)
    require_read(inner)
    return y
