"""Attention."""

from __future__ import annotations

import functools
import math

import numpy as np

from onnxport.graph import BadAttribute, Builder, Dim, InvalidNode, Op, Unsupported, Value
from onnxport_keras.layers import found_in
from onnxport_keras.nodes import Slot
from onnxport_keras.ops.activations import masked_softmax, softmax_zeroes
from onnxport_keras.ops.core import linear
from onnxport_keras.ops.merging import merged_masks
from onnxport_keras.ops.table import (
    Context,
    floats,
    give_mask,
    masks_of,
    node_of,
    ops,
    optional_weight,
    require_no_dropout,
    resolved,
    tensors_of,
    weight,
    writer_of,
)

_ROLES = ("query", "value", "key")
_LOWEST = -2e38


def _causal_mask(b: Builder, queries: Dim, keys: Dim) -> Value:
    rows, columns = (b.positions(size, np.float32) for size in (queries, keys))
    return b.op("Not", b.op("Less", b.unsqueeze(rows, [1]), columns))


def _all_of(b: Builder, masks: list[Value | None]) -> Value | None:
    present = [b.cast(mask, np.bool_) for mask in masks if mask is not None]
    return functools.reduce(lambda x, y: b.op("And", x, y), present) if present else None


@ops.register("Attention", "AdditiveAttention")
def attention(b: Builder, op: Op) -> list[Value]:
    """Dot, concat and additive scores, with masks."""
    op.ignore("use_scale", "return_attention_scores")
    require_no_dropout(op, "dropout")
    is_causal = op.flag("causal", False) | op.flag("use_causal_mask", False)
    mode = "additive" if op.type == "AdditiveAttention" else op.choice("score_mode", ("dot", "concat"))
    query, value, *rest = (floats(b, x) for x in tensors_of(op, 2, 3))
    key, (query_mask, value_mask, *_) = rest[0] if rest else value, masks_of(b, op)
    scale = optional_weight(b, op, "scale", value.shape[-1:] if mode == "additive" else []) or 1
    if mode == "dot":
        scores = b.mul(b.op("MatMul", query, b.move_axis(key, -1, -2)), scale)
    else:
        sums = b.add(b.unsqueeze(query, [-2]), b.unsqueeze(key, [-3]))
        terms = b.mul(b.op("Tanh", sums), scale) if mode == "additive" else b.op("Tanh", b.mul(sums, scale))
        scores = b.mul(b.reduce("Sum", terms, [-1], keep=False), optional_weight(b, op, "score_weight", []) or 1)
    causal = _causal_mask(b, *scores.shape[-2:]) if is_causal else None
    mask, writer = _all_of(b, [value_mask and b.unsqueeze(value_mask, [-2]), causal]), writer_of(op)
    zeroes = mask is not None and writer.generation == "keras3"
    zeroes = zeroes and not writer.is_before((3, 16, 0), "what attention gives where all is masked")
    weights = masked_softmax(b, scores, [-1], mask, zeroes=zeroes)
    y = b.op("MatMul", weights, value)
    give_mask(op, merged_masks(b, op)[0])
    return [y if query_mask is None else b.mul(y, b.unsqueeze(floats(b, query_mask), [-1])), weights]


@ops.register("MultiHeadAttention", "GroupedQueryAttention")
def multi_head_attention(b: Builder, op: Op) -> list[Value]:
    """Over any axes, with masks. Before TensorFlow 2.10 it obeyed only its `attention_mask`."""
    op.ignore("query_shape", "key_shape", "value_shape", "flash_attention", "softmax_robust_masking")
    require_no_dropout(op, "dropout")
    if op.flag("use_gate", False):
        raise Unsupported("a gate")
    if op.type == "GroupedQueryAttention":
        heads, shared, width = (op.integer(key) for key in ("num_query_heads", "num_key_value_heads", "head_dim"))
    else:
        heads, shared, width = op.integer("num_heads"), op.integer("num_heads"), op.integer("key_dim")
    if min(heads, shared, width) < 1 or heads % shared:
        raise BadAttribute("its numbers of heads, or their width, are not valid")
    (query, query_mask), (value, value_mask), (key, key_mask) = _operands(b, op)
    if not query.rank == key.rank == value.rank > 2:
        raise InvalidNode(f"{query}, {key} and {value} do not fit each other")
    axes = sorted(query.axis(axis) for axis in op.integers("attention_axes", range(1, query.rank - 1)))
    if not axes or len(set(axes)) < len(axes) or axes[0] == 0 or axes[-1] == query.rank - 1:
        raise BadAttribute(f"it cannot attend along the axes {axes}")
    order = [*(axis for axis in range(query.rank - 1) if axis not in axes), query.rank - 1, *axes, query.rank]
    value_width = op.integer("value_dim", width)

    def split(role: str, x: Value, count: int, size: int) -> Value:
        """As (other axes..., heads, steps, size)."""
        kernel = weight(b, op, f"{role}_kernel", [x.shape[-1], count, size])
        bias = optional_weight(b, op, f"{role}_bias", [count, size])
        y = linear(b, x, b.flatten(kernel), bias and b.reshape(bias, [-1]))
        y = b.reshape(y, [*x.shape[:-1], count, size])
        y = y if count == heads else b.gather(y, b.const(np.arange(heads) * count // heads), -2)
        y = b.transpose(y, order)
        return y if len(axes) == 1 else b.reshape(y, [*y.shape[: -len(axes) - 1], -1, size])

    keys = b.move_axis(split("key", key, shared, width), -1, -2)
    scores = b.op("MatMul", b.mul(split("query", query, heads, width), 1 / math.sqrt(width)), keys)
    mask = _attention_mask(b, op, scores, [query_mask, value_mask, key_mask])
    gives_scores = op.flag("return_attention_scores", False)
    is_fused = writer_of(op).versions[1] >= (3, 7, 0) and not op.number("dropout", 0) and not gives_scores
    if mask is not None and is_fused:  # Keras then bypasses its Softmax layer
        scores, mask = b.where(mask, scores, _LOWEST), None
    weights = masked_softmax(b, scores, [-1], mask, zeroes=mask is not None and softmax_zeroes(op))
    y, sizes = b.op("MatMul", weights, split("value", value, shared, value_width)), [query.shape[n] for n in axes]
    y = b.transpose(b.reshape(y, [*y.shape[:-2], *sizes, value_width]), np.argsort(order).tolist())
    shape = op.integers("output_shape", [query.size(-1)])
    kernel, bias = (
        weight(b, op, "output_kernel", [heads, value_width, *shape]),
        optional_weight(b, op, "output_bias", shape),
    )
    y = b.reshape(y, [*query.shape[:-1], heads * value_width])
    y = linear(b, y, b.flatten(kernel, 2), bias and b.reshape(bias, [-1]))
    give_mask(op, query_mask)
    weights = b.reshape(weights, [*weights.shape[:-2], *sizes, *(key.shape[axis] for axis in axes)])
    return [b.reshape(y, [*query.shape[:-1], *shape]), weights]


def _operands(b: Builder, op: Op) -> list[tuple[Value, Value | None]]:
    """The query, value and key, each with its mask."""
    node, writer = node_of(op), writer_of(op)
    slots = dict(zip(_ROLES, found_in(node.arguments, Slot), strict=False))
    slots |= {role: op.raw(role) for role in _ROLES if op.has(role)}
    if not all(isinstance(slots.get(role, slots.get("value")), Slot) for role in _ROLES) or "query" not in slots:
        raise Unsupported("a query, value or key that is not a tensor of the model")
    carried = {role: op.context(Context).masks.get(node.inputs[slot.index]) for role, slot in slots.items()}
    if writer.generation == "tf_keras" and any(carried.values()) and writer.is_before((2, 10, 0), "masked attention"):
        carried = {}
    masks = [resolved(op, op.raw(f"{role}_mask", None)) or carried.get(role) for role in _ROLES]
    if any([*masks, *carried.values()]) and _consumes_masks(op):
        masks[0] = carried["query"]
        for slot in slots.values():
            op.context(Context).masks.set(node.inputs[slot.index], None)
    if not all(isinstance(mask, Value | None) for mask in masks):
        raise Unsupported("a mask that is a constant")
    values = [floats(b, op.inputs[slots.get(role, slots["value"]).index]) for role in _ROLES]
    return list(zip(values, masks, strict=True))


def _consumes_masks(op: Op) -> bool:
    """From Keras 3.8 it takes the masks off its inputs, so that later layers find none there."""
    writer = writer_of(op)
    is_possible = writer.generation == "keras3" and op.type == "MultiHeadAttention"
    return is_possible and not writer.is_before((3, 8, 0), "masked attention")


def _attention_mask(b: Builder, op: Op, scores: Value, masks: list[Value | None]) -> Value | None:
    given, (queries, keys) = resolved(op, op.raw("attention_mask", None)), scores.shape[-2:]
    parts = [mask and b.unsqueeze(mask, [-2 if index else -1]) for index, mask in enumerate(masks)]
    parts.append(given if given is None or isinstance(given, Value) else b.const(np.asarray(given, bool)))
    if op.flag("use_causal_mask", False):
        parts.append(_causal_mask(b, queries, keys))
    if op.has("sliding_window"):
        gaps = b.sub(b.unsqueeze(b.positions(queries, np.float32), [1]), b.positions(keys, np.float32))
        parts.append(b.compare(b.op("Abs", gaps), "<", op.integer("sliding_window")))
    if (mask := _all_of(b, parts)) is not None and op.inputs[0].rank != 3:
        raise Unsupported("a mask, on inputs with more than three axes")
    return b.unsqueeze(mask, [1]) if mask is not None and mask.rank == 3 else mask
