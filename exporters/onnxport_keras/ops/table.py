"""The table of converters, and how a converter gets at its layer's inputs, weights and masks."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from onnxport.graph import (
    BadAttribute,
    Builder,
    Dim,
    InvalidNode,
    Op,
    Registry,
    Unsupported,
    Value,
    counted,
    listing,
    require_untrained,
    show_shape,
)
from onnxport.plugin import Job
from onnxport_keras.classes import weight_names
from onnxport_keras.lambdas.reading import Program
from onnxport_keras.layers import Layer, found_in, mapped
from onnxport_keras.masks import Masks
from onnxport_keras.nodes import KerasNode, Slot
from onnxport_keras.upgrades import policy_name
from onnxport_keras.writer import Writer

ops = Registry(harmless=("name", "mask", "seed", "rng_type", "input_dim", "input_length", "lora_rank", "lora_alpha"))
"""Keras merges a low-rank adaptation into the kernel when it saves."""


@dataclass(frozen=True)
class State:
    """What a stateful layer carries from one call to the next."""

    name: str
    following: Value
    path: tuple[str, ...]
    place: tuple[str, int]
    """Which direction of the layer holds it, and its position among that one's states."""


@dataclass
class Context:
    job: Job
    writer: Writer
    users: Registry
    masks: Masks = field(default_factory=Masks)
    states: list[State] = field(default_factory=list)
    sizes: dict[Value, Any] = field(default_factory=dict)
    """What is known of the tensors that hold a shape, or one size of it."""
    weights: dict[tuple[Layer, str], Value] = field(default_factory=dict)
    programs: dict[Layer, tuple[Program, Value]] = field(default_factory=dict)
    """What each Lambda was read as, and its result."""


def node_of(op: Op) -> KerasNode:
    return cast(KerasNode, op.node)


def writer_of(op: Op) -> Writer:
    return op.context(Context).writer


def resolved(op: Op, item: Any) -> Any:
    """An argument of the call, with its tensors filled in."""
    return mapped(item, Slot, lambda slot: op.inputs[slot.index])


def tensors_of(op: Op, least: int = 1, most: int | None = None) -> list[Value]:
    """Those that are not passed by keyword."""
    tensors = [op.inputs[slot.index] for slot in found_in(node_of(op).arguments, Slot)]
    if not least <= len(tensors) <= (most or least):
        raise InvalidNode(f"it is given {counted(len(tensors), 'tensor')}")
    return tensors


def input_of(b: Builder, op: Op, *ranks: int) -> Value:
    """The layer's one input, as floats."""
    x = floats(b, tensors_of(op)[0])
    if ranks and x.rank not in ranks:
        raise InvalidNode(f"its input {x} needs {' or '.join(map(str, ranks))} axes")
    return x


def floats(b: Builder, x: Value) -> Value:
    return b.cast(x, np.float32)


def per_axis(op: Op, key: str, count: int, default: Sequence[int] | None = None) -> list[int]:
    """A setting with one positive number for each spatial axis, or one for them all."""
    values = op.integers(key) if default is None else op.integers(key, default)
    if len(values) not in (1, count) or min(values) < 1:
        raise BadAttribute(f"{key} is {values}, and needs {counted(count, 'positive number')}")
    return values * (count // len(values))


def weight(b: Builder, op: Op, name: str, shape: Sequence[Dim] | None) -> Value:
    """A weight, which must have this shape if one is given. It is drawn at random if the file's are not at hand."""
    layer, known = node_of(op).layer, op.context(Context).weights
    if "_from_" in (policy := policy_name(layer.saved.get("dtype"))):
        raise Unsupported(f"its weights are quantised ({policy:.30})")
    names, label = weight_names(layer) or [], f"{node_of(op).name}/{name}"
    if any(isinstance(size, str) for size in shape or ()):
        raise Unsupported(f"its {name} depends on a size that is not fixed: give it one with --input")
    if layer.arrays is not None and len(layer.arrays) != len(names):
        raise InvalidNode(f"the file has {counted(len(layer.arrays), 'array')} for it, and it needs {listing(names)}")
    if (layer, name) not in known and layer.arrays is not None:
        known[layer, name] = b.const(layer.arrays[names.index(name)], np.float32, label)
    elif (layer, name) not in known:
        known[layer, name] = _drawn(b, op, label, shape)
    value = known[layer, name]
    if shape is not None and value.shape != tuple(shape):
        raise InvalidNode(f"its {name} has the shape {value}, and the model needs {show_shape(shape)}")
    return value


def optional_weight(b: Builder, op: Op, name: str, shape: Sequence[Dim] | None) -> Value | None:
    op.ignore("use_bias", "scale", "center")
    return weight(b, op, name, shape) if name in (weight_names(node_of(op).layer) or ()) else None


def _drawn(b: Builder, op: Op, label: str, shape: Sequence[Dim] | None) -> Value:
    """Unless the user asked for untrained weights, only the shape is of use."""
    if shape is None:
        raise Unsupported("the architecture alone does not give the shape of its weights")
    sizes = [int(size) for size in shape]
    require_untrained(sizes, f"the weight {label!r}")
    if op.context(Context).job.weights != "none":
        return b.const(np.broadcast_to(np.float32(1), sizes), name=label)
    noise = np.random.default_rng(zlib.crc32(label.encode())).random(sizes, np.float32) * 2 - 1
    if label.endswith(("gamma", "variance", "scale")):
        return b.const(1 + noise / 4, name=label)
    return b.const(noise * (math.sqrt(3 / max(math.prod(sizes[:-1]), 1)) if len(sizes) > 1 else 0.1), name=label)


def part_of(op: Op, layer: Layer) -> Op:
    """The same call, of a layer that this one wraps. Give the result to `require_read` afterwards."""
    node = node_of(op)
    if layer.is_custom or layer.model:
        raise Unsupported(f"it wraps {layer.kind!r:.60}, which is not one of Keras's own layers")
    settings = {key: value for key, value in layer.config.items() if value is not None}
    name = f"{node.name}/{layer.name}"
    inner = KerasNode(layer.kind, name, node.inputs, node.outputs, settings, layer=layer, path=node.path)
    inner.arguments, inner.keywords, inner.is_training = node.arguments, node.keywords, node.is_training
    return op.like(inner, op.inputs)


def require_read(op: Op) -> None:
    if unread := [key for key in op.unread() if key not in ops.harmless]:
        raise Unsupported(f"no conversion for the attribute {listing(unread)} of {op.type}")


def require_no_dropout(op: Op, *rates: str) -> None:
    if max(op.number(rate, 0) for rate in rates) > 0 and is_training(op):
        context = op.context(Context)
        if not context.job.setting("dropout", "", ("off",)):
            question = "the model calls dropout with training=True, so each of its predictions is random."
            context.writer.ask("dropout", question, {"To export it without that dropout": "off"})


def is_training(op: Op) -> bool:
    """Whether the layer is called with `training=True`. From Keras 3.0 to 3.15, `predict` overrode that."""
    writer = writer_of(op)
    subject = "whether `training=True` holds in a prediction"
    return node_of(op).is_training and (writer.generation != "keras3" or not writer.is_before((3, 16, 0), subject))


def masks_of(b: Builder, op: Op) -> list[Value | None]:
    """One for each of `tensors_of`: the one that the call names, or else the one that came with the tensor."""
    node, known = node_of(op), op.context(Context).masks
    carried = [known.get(node.inputs[slot.index]) for slot in found_in(node.arguments, Slot)]
    is_keras_3 = writer_of(op).generation == "keras3"
    if "mask" not in node.keywords or (node.keywords["mask"] is None and is_keras_3):
        return carried
    given = resolved(op, node.keywords["mask"])
    masks = [*(given if isinstance(given, list) else [given]), *[None] * len(carried)][: len(carried)]
    if not all(isinstance(mask, Value | None) for mask in masks):
        raise Unsupported("a mask that is a constant")
    return [mask and b.cast(mask, np.bool_) for mask in masks]


def mask_of(b: Builder, op: Op) -> Value | None:
    return next(iter(masks_of(b, op)), None)


def give_mask(op: Op, mask: Value | None, output: int = 0) -> None:
    if mask is not None and output < len(op.node.outputs):
        op.context(Context).masks.set(op.node.outputs[output], mask)


def keep_mask(b: Builder, op: Op) -> None:
    """Pass the input's mask on. Keras drops it at any layer that does not."""
    give_mask(op, mask_of(b, op))


def unchanged(b: Builder, op: Op) -> Value:
    """The input of a layer that does nothing, with its mask. Keras 3 returns the very same tensor."""
    (x,) = tensors_of(op)
    if writer_of(op).generation == "keras3" and op.node.outputs:
        op.context(Context).masks.join(op.node.outputs[0], op.node.inputs[0])
    keep_mask(b, op)
    return x


def any_true(b: Builder, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    """ONNX reduces no booleans before opset 20."""
    return b.cast(b.reduce("Max", floats(b, x), axes, keep=keep), np.bool_)


def all_true(b: Builder, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    return b.cast(b.reduce("Min", floats(b, x), axes, keep=keep), np.bool_)
