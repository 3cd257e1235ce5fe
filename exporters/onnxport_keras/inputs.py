"""A model's inputs: their shapes, their types, and what they hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from onnxport.graph import BATCH, DTYPES, MAX_RANK
from onnxport.plugin import Role, SourceInput
from onnxport_keras.axes import named_axes
from onnxport_keras.calls import Malformed
from onnxport_keras.layers import Layer
from onnxport_keras.nodes import KerasNode

_KEEP_VALUES = (
    *("InputLayer", "TimeDistributed", "Reshape", "Flatten", "Permute", "Identity", "Dropout", "Lambda"),
    *("tf.cast", "tf.__operators__.getitem", "tf.reshape", "ops.Cast", "ops.GetItem", "ops.Reshape"),
)


def describe_inputs(layers: Mapping[str, Layer], nodes: Sequence[KerasNode]) -> list[SourceInput]:
    """Floats of every width become float32."""
    are_channels_first = any(node.attributes.get("data_format") == "channels_first" for node in nodes)
    readers = defaultdict(list)
    for node in nodes:
        readers[next(iter(node.inputs), "")].append(node)
    found = []
    for name, layer in layers.items():
        shape = _checked(layer.config.get("shape"), name)
        dtype = str(layer.config.get("type"))
        item = SourceInput(name, None, dtype if dtype in DTYPES and "float" not in dtype else "float32")
        if shape:
            item.shape = named_axes(shape, are_channels_first)
            item.dynamic_shape = (BATCH, *item.shape[1:])
        item.role = _role(name, readers)
        found.append(item)
    return found


def _checked(shape: Any, name: str) -> list[int | None] | None:
    is_list = isinstance(shape, list) and len(shape) <= MAX_RANK
    if shape is not None and not (is_list and all(size is None or (type(size) is int and size > 0) for size in shape)):
        raise Malformed(f"the input {name!r} cannot have the shape {shape!r:.60}")
    return shape  # type: ignore[no-any-return]


def _role(name: str, readers: dict[str, list[KerasNode]]) -> Role | None:
    """Verification needs valid ids, and padded steps wherever the model masks them."""
    limits, padding, pending = [], None, [name]
    while pending:
        for node in readers.pop(pending.pop(), []):
            settings = node.attributes
            if node.type in _KEEP_VALUES or node.type == "Masking":
                pending += node.outputs
            if node.type == "Masking" and isinstance(value := settings.get("mask_value", 0), int | float):
                padding = value
            if node.type in ("Embedding", "CategoryEncoding"):
                limits.append(settings.get("input_dim", settings.get("num_tokens")))
                padding = 0 if settings.get("mask_zero") else padding
    if limits := [limit for limit in limits if isinstance(limit, int)]:
        return Role("index", min(limits), padding=padding)
    return None if padding is None else Role("padded", padding=padding)
