"""Giving each layer its blobs: the saved ones, seeded ones, or stand-ins that only have the right shape."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from onnxport.graph import (
    Array,
    Builder,
    InvalidNode,
    Message,
    Op,
    SourceNode,
    Value,
    WrongSize,
    counted,
    require_size,
    require_untrained,
)
from onnxport_caffe.inputs import shapes_in
from onnxport_caffe.reader import Layer

Shapes = Mapping[str, Sequence[int]]
"""A layer's blobs in Caffe's order, each under a word for its role."""


class Weights:
    def __init__(self, saved: Mapping[str, list[Array]], layers: Sequence[Layer], *, seeded: bool = False) -> None:
        self.missing: list[SourceNode] = []
        """The layers that were given stand-ins."""
        self.arrays: dict[Message, list[Array]] = {}
        """What each layer was given, by its block in the prototxt."""
        self.count = 0
        """How many numbers were handed out. A shared blob counts once."""
        self._saved = saved
        self._seeded = seeded
        self._claimed: set[str] = set()
        self._values: dict[tuple[str, tuple[int, ...]], Value] = {}
        # Layers that share a blob load it into the same memory, so the one saved last wins.
        names = {layer.name: _shared_names(layer.block) for layer in layers}
        self._shared = {
            shared: blob
            for name, blobs in saved.items()
            for shared, blob in zip(names.get(name, ()), blobs, strict=False)
            if shared and blob.size
        }
        self._permissive = {name for layer in layers for name in _permissive_names(layer.block) if name}

    def _is_lenient(self, block: Message, shared_name: str) -> bool:
        """Whether a blob need only have the right number of elements. `strict_dim` is DeepLab's."""
        return shared_name in self._permissive or not block.boolean("strict_dim", True)

    def saved_for(self, layer: Layer) -> list[Array] | None:
        """The layer's blobs as they were saved. Their number tells some forks apart."""
        return self._saved.get(layer.name) or [_written_blob(blob) for blob in layer.block.messages("blobs")] or None

    def take(self, b: Builder, op: Op, block: Message, shapes: Shapes) -> dict[str, Value]:
        if not shapes:
            return {}
        shared = [*_shared_names(block), *[""] * len(shapes)]
        own = self._own_blobs(op.node, block, len(shapes))
        values = {}
        for index, (role, shape) in enumerate(shapes.items()):
            if min(shape, default=1) < 1:
                raise InvalidNode(f"its {role} would have the shape {list(shape)}")
            key = (shared[index], tuple(shape))
            if key not in self._values or not shared[index]:
                name = shared[index] or f"{op.node.name}_{role}"
                saved = self._shared.get(shared[index], own[index] if index < len(own) else None)
                if saved is not None and saved.size == math.prod(shape) and self._is_lenient(block, shared[index]):
                    saved = saved.reshape(shape)
                array = self._make(op, name, role, shape) if saved is None else _fit(saved, role, shape, op)
                if shared[index] and self._seeded:
                    self._shared[shared[index]] = array
                self._values[key] = b.const(array, name=name)
                self.count += array.size
            values[role] = self._values[key]
        self.arrays[block] = [value.array for value in values.values()]
        return values

    def _own_blobs(self, layer: SourceNode, block: Message, count: int) -> list[Array]:
        blobs = self._saved.get(layer.name)
        if blobs is None:
            blobs = [_written_blob(blob) for blob in block.messages("blobs")]
        elif layer.name in self._claimed and not any(_shared_names(block)):
            raise InvalidNode("an earlier layer has the same name, so Caffe loads no weights into this one")
        self._claimed.add(layer.name)
        is_rest_shared = all([*_shared_names(block), *[""] * count][len(blobs) : count])  # HDF5 saves those only once
        if blobs and (len(blobs) > count or not is_rest_shared):
            raise InvalidNode(f"it needs {counted(count, 'blob')}, but {len(blobs)} are saved for it")
        return blobs

    def _make(self, op: Op, name: str, role: str, shape: Sequence[int]) -> Array:
        require_size(shape, f"the {role} of layer {op.node.name!r}", stored=True)
        if self._seeded:
            require_untrained(shape, f"the untrained {role} of layer {op.node.name!r}")
            return _seeded(name, role, shape)
        if not self.missing or self.missing[-1] is not op.node:
            self.missing.append(op.node)
        return np.broadcast_to(np.float32(1), shape)


def _shared_names(block: Message) -> list[str]:
    """The name under which each blob is shared, or nothing. V1 gives bare strings."""
    if all(isinstance(value, bytes) for value in block.fields.get("param", ())):
        return block.texts("param")
    return [param.text("name") for param in block.messages("param")]


def _permissive_names(block: Message) -> list[str]:
    params = [param for param in block.fields.get("param", ()) if isinstance(param, Message)]
    modes = [param.fields.get("share_mode", [""])[0] for param in params] or block.fields.get("blob_share_mode", [])
    return [name for name, mode in zip(_shared_names(block), modes, strict=False) if mode in ("PERMISSIVE", "1")]


def _written_blob(blob: Message) -> Array:
    """One that is spelled out in the prototxt."""
    shape, data = next(iter(shapes_in(blob)), []), blob.array("data")
    if data.size != require_size(shape, "a blob", blob.file):
        raise blob.error("data", f"a blob of shape {shape} holds {counted(data.size, 'number')}")
    return data.reshape(shape)


def _fit(saved: Array, role: str, shape: Sequence[int], op: Op) -> Array:
    """Old files add leading axes of size 1, and some forks store a vector as (1, C, 1, 1)."""
    same = (*[1] * len(shape), *saved.shape) == (*[1] * saved.ndim, *shape)
    if same or (len(shape) == 1 and saved.size == shape[0] and saved.size in saved.shape):
        return saved.reshape(shape)
    reading = f" for the input {op.inputs[0]}" if op.inputs else ""
    message = f"the saved {role} has the shape {list(saved.shape)}, but the prototxt needs {list(shape)}{reading}"
    raise WrongSize(message, math.prod(shape), saved.size)


def _seeded(name: str, role: str, shape: Sequence[int]) -> Array:
    """Values that keep a deep network's activations in range, whatever the prototxt's fillers say."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if role.endswith(("scale", "variance", "factor")):
        return np.asarray(rng.uniform(0.75, 1.25, shape), np.float32)
    values = np.asarray(rng.standard_normal(shape, np.float32))
    values *= 1 / math.sqrt(math.prod(shape[1:])) if role.endswith("weight") else 0.1
    return values
