"""Writing a model while its weights stay where they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from onnxport._base.specs import Array
from onnxport._formats.onnx_file import GRAPH, INITIALIZER, LARGE, RAW_DATA, bits_of, refer_to
from onnxport._formats.wire import field_header

SINGLE_FILE_LIMIT = 2**31 - 1
"""Protobuf cannot parse a longer message."""
_CHUNK = 1 << 20
_ALIGNMENT = 1 << 16  # lets a runtime map large tensors on any system


def data_path(model: Path) -> Path:
    return model.with_name(model.name + ".data")


def write_model(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path, *, external: bool = False) -> None:
    """Write one file; or a second at `data_path`, if asked to or if one would pass 2 GB. `model` is not changed."""
    shell = onnx.ModelProto()
    shell.CopyFrom(model)
    arrays = dict(weights)
    if shell.ir_version == 3:
        _list_as_inputs(shell.graph, arrays)
    for index in reversed(range(len(shell.graph.initializer))):
        tensor = shell.graph.initializer[index]
        if external and tensor.data_type != tensor.STRING and tensor.ByteSize() >= LARGE:
            arrays[tensor.name] = onnx.numpy_helper.to_array(tensor)
            del shell.graph.initializer[index]
    graph = shell.graph.SerializeToString()
    shell.ClearField("graph")
    rest = shell.SerializeToString()
    tensors = [(_describe(name, array), _as_stored(array)) for name, array in arrays.items()]
    records = [(_inline_header(tensor, array), array) for tensor, array in tensors]
    if external or len(rest) + 16 + _length(graph, records) > SINGLE_FILE_LIMIT:
        records = _write_data(tensors, data_path(path))
    with open(path, "wb") as file:
        file.write(rest + field_header(GRAPH, _length(graph, records)) + graph)
        for header, array in records:
            file.write(header)
            _write_array(file, array)


def _list_as_inputs(graph: onnx.GraphProto, arrays: Mapping[str, Array]) -> None:
    """IR 3 demands that each weight is an input too."""
    listed = {info.name for info in graph.input}
    for tensor in (*graph.initializer, *(_describe(name, array) for name, array in arrays.items())):
        if tensor.name not in listed:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims)))


def _length(graph: bytes, records: list[tuple[bytes, Array]]) -> int:
    return len(graph) + sum(len(header) + array.nbytes for header, array in records)


def _describe(name: str, array: Array) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=array.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def _as_stored(array: Array) -> Array:
    """NumPy gives a byte to each value of fewer than 8 bits, where ONNX packs them."""
    if bits_of(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)) >= 8:
        return array
    return np.frombuffer(onnx.numpy_helper.from_array(array).raw_data, np.uint8)


def _inline_header(tensor: onnx.TensorProto, array: Array) -> bytes:
    """An initializer field up to the first byte of its data."""
    start = tensor.SerializeToString() + field_header(RAW_DATA, array.nbytes)
    return field_header(INITIALIZER, len(start) + array.nbytes) + start


def _write_data(tensors: list[tuple[onnx.TensorProto, Array]], path: Path) -> list[tuple[bytes, Array]]:
    """Put the large arrays in a data file, and return what remains for the model file."""
    if all(array.nbytes < LARGE for _, array in tensors):
        return [(_inline_header(tensor, array), array) for tensor, array in tensors]
    records = []
    with open(path, "wb") as file:
        for tensor, array in tensors:
            if array.nbytes < LARGE:
                records.append((_inline_header(tensor, array), array))
                continue
            file.write(bytes(-file.tell() % (_ALIGNMENT if array.nbytes >= _CHUNK else 64)))
            refer_to(tensor, path.name, file.tell(), array.nbytes)
            records.append((field_header(INITIALIZER, tensor.ByteSize()) + tensor.SerializeToString(), np.empty(0)))
            _write_array(file, array)
    return records


def _write_array(file: BinaryIO, array: Array) -> None:
    for piece in _pieces(array):
        file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)


def _pieces(array: Array) -> Iterator[Array]:
    """Parts in row-major order, each contiguous already or small enough to copy."""
    if array.flags.c_contiguous or array.nbytes <= _CHUNK:
        yield array
    elif (rows := _CHUNK * len(array) // array.nbytes) >= 1:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _pieces(row)
