"""Layers that join several tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from onnxport.graph import BadAttribute, Builder, Op, Unsupported, Value
from onnxport_keras.ops.lambdas import apply_function
from onnxport_keras.ops.layout import each
from onnxport_keras.ops.normalisation import unit_length
from onnxport_keras.ops.table import all_true, any_true, floats, give_mask, masks_of, ops, tensors_of, writer_of
from onnxport_keras.ops.tensors import joined

_ANY_NUMBER = 2**16
_OLD_MODES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def _inputs(b: Builder, op: Op) -> list[Value]:
    values = tensors_of(op, 1, _ANY_NUMBER)
    return values if len({x.dtype for x in values}) == 1 else [floats(b, x) for x in values]


def merged_masks(b: Builder, op: Op) -> list[Value | None]:
    """Keras 3.0 to 3.3 dropped the masks of a list of inputs."""
    masks, writer = masks_of(b, op), writer_of(op)
    are_dropped = any(masks) and writer.generation == "keras3" and writer.is_before((3, 4, 0), "how masks merge")
    return [None] * len(masks) if are_dropped else masks


def _masks_any_input(op: Op) -> bool:
    """Before Keras 3 a step counts only if it does in all inputs. In Keras 3, one input is enough."""
    return writer_of(op).generation == "keras3"


@ops.register("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
def elementwise(b: Builder, op: Op, kind: str | None = None) -> Value:
    """An input with fewer axes gains them after the batch's. Masks merge as in the file's version."""
    kind, values, masks = kind or op.type, _inputs(b, op), merged_masks(b, op)
    rank = max(x.rank for x in values)
    values = [b.unsqueeze(x, range(1, 1 + rank - x.rank)) for x in values]
    combine = {"Subtract": b.sub, "Multiply": b.mul, "Maximum": b.maximum, "Minimum": b.minimum}.get(kind, b.add)
    if present := [mask for mask in masks if mask is not None]:
        if not (is_union := _masks_any_input(op)) or len(present) == len(masks):
            give_mask(op, functools.reduce(lambda x, y: b.op("Or" if is_union else "And", x, y), present))
        if is_union and kind in ("Multiply", "Maximum", "Minimum"):
            return _skipping_masked(b, kind, combine, values, [mask and b.unsqueeze(mask, [-1]) for mask in masks])
    y = each(b, lambda *stored: functools.reduce(combine, stored), *values)
    return each(b, lambda total: b.div(floats(b, total), len(values)), y) if kind == "Average" else y


def _skipping_masked(
    b: Builder, kind: str, combine: Callable[[Value, Value], Value], values: list[Value], masks: list[Value | None]
) -> Value:
    """In Keras 3, a masked step takes no part in a product, a maximum or a minimum."""
    is_product = kind == "Multiply"
    y, seen = values[0] if masks[0] is None or not is_product else b.where(masks[0], values[0], 1), masks[0]
    for x, mask in zip(values[1:], masks[1:], strict=True):
        x = x if mask is None else b.where(mask, x, 1 if is_product else y)
        y = combine(y if seen is None or is_product else b.where(seen, y, x), x)
        seen = seen and mask and b.op("Or", seen, mask)
    return b.where(seen, y, 0) if is_product and seen is not None else y


@ops.register("Concatenate")
def concatenate(b: Builder, op: Op, key: str = "axis") -> Value:
    axis, values, masks = op.integer(key, -1), _inputs(b, op), merged_masks(b, op)
    y = joined(b, values, axis)
    if any(mask is not None for mask in masks):
        whole = [b.full(x.shape[:-1], 1, np.bool_) if m is None else m for x, m in zip(values, masks, strict=True)]
        columns = [b.unsqueeze(mask, [-1]) if mask.rank < y.rank else mask for mask in whole]
        give_mask(op, (any_true if _masks_any_input(op) else all_true)(b, b.concat(columns, axis), [-1]))
    return y


@ops.register("Dot")
def dot(b: Builder, op: Op) -> Value:
    x, y = (floats(b, x) for x in tensors_of(op, 2))
    return _batch_dot(b, op, x, y, op.integers("axes"), op.flag("normalize", False))


def _batch_dot(b: Builder, op: Op, x: Value, y: Value, axes: list[int], normalises: bool = False) -> Value:
    writer = writer_of(op)
    if len(axes) not in (1, 2) or 0 in (along := [x.axis(axes[0]), y.axis(axes[-1])]):
        raise BadAttribute(f"a product cannot be taken along the axes {axes}")
    if max(x.rank, y.rank) > 3 and (writer.is_standalone or writer.versions[0] < (2, 2, 0)):
        raise Unsupported("an input with more than three axes, on which the old versions disagree")
    if normalises:
        epsilon = 1e-14 if writer.generation == "keras3" else 1e-7 if writer.backend == "theano" else 1e-12
        x, y = unit_length(b, x, along[:1], epsilon), unit_length(b, y, along[1:], epsilon)
    x, y = b.move_axis(x, along[0], -1), b.move_axis(y, along[1], 1)
    rows = x if x.rank == 3 else b.reshape(x, [x.shape[0], -1, x.shape[-1]])
    columns = y if y.rank == 3 else b.reshape(y, [*y.shape[:2], -1])
    return b.reshape(b.op("MatMul", rows, columns), [x.shape[0], *([*x.shape[1:-1], *y.shape[2:]] or [1])])


@ops.register("Merge")
def merge(b: Builder, op: Op) -> Value:
    """Keras 1 and early Keras 2, in every mode. A function is read as a Lambda's is."""
    op.ignore("concat_axis", "dot_axes", "mode_type", "output_shape", "output_shape_type", "output_mask_type")
    if op.text("mode_type", "raw") != "raw":
        return apply_function(b, op, "mode")
    op.ignore("arguments")
    mode = op.choice("mode", (*_OLD_MODES, "concat", "dot", "cos"))
    if mode in _OLD_MODES:
        return elementwise(b, op, _OLD_MODES[mode])
    if mode == "concat":
        return concatenate(b, op, "concat_axis")
    x, y = (floats(b, x) for x in tensors_of(op, 2))
    if mode == "cos" and (x.rank, y.rank) != (2, 2):
        raise Unsupported("the mode cos on inputs that are not vectors")
    axes = op.integers("dot_axes", [-1])
    if mode == "dot":
        return _batch_dot(b, op, x, y, axes)
    lengths = b.op("Sqrt", b.mul(_batch_dot(b, op, x, x, axes), _batch_dot(b, op, y, y, axes)))
    return b.unsqueeze(b.div(_batch_dot(b, op, x, y, axes), b.clip(lengths, 1e-7, None)), [1])
