"""The learned blobs in a .caffemodel, in any of Caffe's three layer formats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from onnxport.graph import Array, StrPath, map_file, require_nodes, require_size, wire
from onnxport.plugin import InvalidError

# Field numbers of caffe.proto.
_V1_LAYER, _LAYER = 2, 100
_V0_INSIDE_V1 = 1
_CURRENT, _V1, _V0 = (1, 7), (4, 6), (1, 50)  # a layer's name and blobs
_V1_TYPE = 5
_TOP = {_LAYER: 4, _V1_LAYER: 3}
_DATA, _SHAPE, _DOUBLE_DATA = 5, 7, 8
_RAW_TYPE, _RAW_DATA = 10, 12  # NVIDIA's fork and OpenCV store half-precision weights in these
_RAW_DTYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def is_caffemodel(path: StrPath) -> bool:
    """Judged by the first layer. A Caffe2 net also keeps its operators in field 2, but they have no numbered type."""
    with suppress(wire.WireError, InvalidError):
        for field in islice(wire.fields(map_file(path)), 64):
            if field.number == _LAYER:
                return field.kind == wire.BYTES
            if field.number == _V1_LAYER:
                return any(part.number == _V1_TYPE and part.kind == wire.VARINT for part in field.fields())
    return False


def net_fields(path: StrPath) -> Iterator[wire.Field]:
    """The outermost fields of the file, nearly all of which are layers."""
    for count, field in enumerate(wire.fields(map_file(path))):
        require_nodes(count, path)
        yield field


def read_blobs(path: StrPath) -> dict[str, list[Array]]:
    """The blobs of each layer that has any, by layer name, as read-only float32 views of the mapped file.

    Old files give every blob four axes: a bias is (1, 1, 1, N). Of two layers with one name, the last wins.
    """
    layers = {}
    with wire.parsing(path, "a .caffemodel"):
        for field in net_fields(path):
            if field.number in (_V1_LAYER, _LAYER):
                name, blobs = _read_layer(field, _CURRENT if field.number == _LAYER else _V1, path)
                if blobs:
                    layers[name] = blobs
    return layers


def holds_graph(path: StrPath) -> bool:
    """Caffe saves each layer's type and blobs' names beside its weights. Some other tools save only the weights."""
    with suppress(wire.WireError):
        for field in net_fields(path):
            if field.number in _TOP and any(part.number == _TOP[field.number] for part in field.fields()):
                return True
    return False


def read_lone_blob(path: StrPath) -> Array:
    """A file that is one blob, such as mean.binaryproto."""
    with wire.parsing(path, "a blob"):
        return _read_blob(list(wire.fields(map_file(path))), path)


def _read_layer(layer: wire.Field, numbers: tuple[int, int], path: StrPath) -> tuple[str, list[Array]]:
    name, blobs = "", []
    for field in layer.fields():
        if numbers is _V1 and field.number == _V0_INSIDE_V1:
            return _read_layer(field, _V0, path)
        if field.number == numbers[0]:
            name = field.text()
        elif field.number == numbers[1]:
            blobs.append(_read_blob(list(field.fields()), path))
    return name, blobs


def _read_blob(fields: list[wire.Field], path: StrPath) -> Array:
    """C3D 1.0 has a fifth size, so its numbers are in the next field."""
    rank = 5 if any(field.number == _DATA and field.kind == wire.VARINT for field in fields) else 4
    legacy: dict[int, int] = {}
    shape: list[int] = []
    parts = []
    raw_type = 0
    for field in fields:
        if field.number <= rank:
            legacy[field.number] = field.integer()
        elif rank == 5:
            parts += [field.array()] if field.number == _DATA + 1 else []
        elif field.number == _SHAPE:
            shape += [size for dim in field.fields() for size in dim.integers()]
        elif field.number in (_DATA, _DOUBLE_DATA):
            parts.append(field.array("<f4" if field.number == _DATA else "<f8"))
        elif field.number == _RAW_TYPE:
            raw_type = field.integer()
        elif field.number == _RAW_DATA:
            parts.append(_raw_numbers(field, raw_type))
    if legacy:
        shape = [legacy.get(number, 0) for number in range(1, rank + 1)]
    require_size(shape, "a blob", path, stored=True)
    with np.errstate(over="ignore", invalid="ignore"):
        values = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts])
        values = values.astype(np.float32, copy=False)
    if values.size != math.prod(shape):
        raise wire.WireError(
            f"a blob of shape {shape} holds {values.size:,} numbers", fields[0].offset if fields else 0
        )
    return values.reshape(shape)


def _raw_numbers(field: wire.Field, raw_type: int) -> Array:
    try:
        return np.frombuffer(field.view(), _RAW_DTYPES[raw_type])
    except (KeyError, ValueError):
        raise wire.WireError("a blob's raw data are not floating-point numbers", field.offset) from None
