"""The learned blobs in a .caffemodel, in any of Caffe's three layer formats."""

from __future__ import annotations

import math

import numpy as np

from onnxport._formats import wire
from onnxport._formats.sniff import map_file
from onnxport._limits import require_size
from onnxport._problems import InvalidError, StrPath
from onnxport._specs import Array

# Field numbers of caffe.proto.
_V1_LAYER, _LAYER = 2, 100
_V0_INSIDE_V1 = 1
_CURRENT, _V1, _V0 = (1, 7), (4, 6), (1, 50)  # a layer's name and blobs
_DATA, _SHAPE, _DOUBLE_DATA = 5, 7, 8


def read_blobs(path: StrPath) -> dict[str, list[Array]]:
    """The blobs of each layer that has any, by layer name, as read-only float32 views of the mapped file.

    Old files give every blob four axes: a bias is (1, 1, 1, N). Of two layers with one name, the last wins.
    """
    data = map_file(path)
    if data[:4] == b"\x89HDF":
        message = "these weights are in HDF5. Load them in Caffe and write a .caffemodel with `net.save`."
        raise InvalidError("not_a_caffemodel", message, file=path)
    layers = {}
    with wire.parsing(path, "a .caffemodel"):
        for field in wire.fields(data):
            if field.number in (_V1_LAYER, _LAYER):
                name, blobs = _read_layer(field, _CURRENT if field.number == _LAYER else _V1, path)
                if blobs:
                    layers[name] = blobs
    return layers


def _read_layer(layer: wire.Field, numbers: tuple[int, int], path: StrPath) -> tuple[str, list[Array]]:
    name, blobs = "", []
    for field in layer.fields():
        if numbers is _V1 and field.number == _V0_INSIDE_V1:
            return _read_layer(field, _V0, path)
        if field.number == numbers[0]:
            name = field.text()
        elif field.number == numbers[1]:
            blobs.append(_read_blob(field, path))
    return name, blobs


def _read_blob(blob: wire.Field, path: StrPath) -> Array:
    legacy: dict[int, int] = {}
    shape: list[int] = []
    parts = []
    for field in blob.fields():
        if field.number <= 4:
            legacy[field.number] = field.integer()
        elif field.number == _SHAPE:
            shape += [size for dim in field.fields() for size in dim.integers()]
        elif field.number == _DATA:
            parts.append(field.array())
        elif field.number == _DOUBLE_DATA:
            with np.errstate(over="ignore", invalid="ignore"):
                parts.append(field.array("<f8").astype(np.float32))
    if legacy:
        shape = [legacy.get(number, 0) for number in (1, 2, 3, 4)]
    require_size(shape, "a blob", path, stored=True)
    values = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts])
    if values.size != math.prod(shape):
        raise wire.WireError(f"a blob of shape {shape} holds {values.size:,} numbers", blob.offset)
    return values.reshape(shape)
