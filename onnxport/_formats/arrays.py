"""Reading the files in which people keep arrays: NumPy's, PyTorch's, safetensors and ONNX's tensors."""

from __future__ import annotations

import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx

from onnxport._base.limits import require_nesting, require_nodes, require_size, require_unpacked
from onnxport._base.problems import InvalidError, OnnxportError, StrPath
from onnxport._base.specs import Array
from onnxport._formats import torch_files
from onnxport._formats.sniff import head, is_safetensors, require_file

POSITION = "#"
"""Starts the name of an array that was given by position, like `#0`."""
Contents = dict[str, Array | None]
"""Arrays of numbers or of text, by name. None stands for anything else, which is never loaded."""

_MOST_LOADED = 1 << 26
"""A larger array is mapped if it is stored as it is, so that a big data set takes no memory of its own."""
_SAFETENSORS_TYPES = {"F": "<f", "I": "<i", "U": "<u"}


def read_arrays(path: StrPath) -> Contents:
    """Everything in the file, whose content tells its format. A lone array has the name "". No code is run."""
    file = require_file(path, allow_archive=True)
    what, read = _format_of(file)
    try:
        return read(file)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:  # zipfile, its decompressors, pickle and the parsers share no error class
        advice = "Save the arrays again, with numpy.savez, torch.save or safetensors."
        raise InvalidError("bad_recording", f"cannot be read as {what} ({error}).", advice=advice, file=path) from None


def _format_of(file: Path) -> tuple[str, Callable[[Path], Contents]]:
    start = head(file)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return "a NumPy array", _read_npy
    if torch_files.is_torch_file(start):
        return "a file from torch.save", lambda path: _as_arrays(torch_files.load(path))
    if start.startswith(b"PK"):
        return "NumPy arrays", _read_npz
    if is_safetensors(start):
        return "a safetensors file", _read_safetensors
    return "arrays", _read_tensor


def is_numeric(array: Array | None) -> bool:
    return array is not None and array.dtype.kind in "biuf"


def leaves(
    item: Any, is_leaf: Callable[[Any], bool] = lambda _: False, path: str = "", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Nested parts get dotted names, like `batch.a` and `parts.0`. Those of an outermost tuple go by position."""
    require_nesting(depth)
    if isinstance(item, Mapping):
        for key, part in item.items():
            yield from leaves(part, is_leaf, f"{path}.{key}" if path else str(key), depth + 1)
    elif isinstance(item, tuple | list) and not is_leaf(item):
        for index, part in enumerate(item):
            yield from leaves(part, is_leaf, f"{path}.{index}" if path else f"{POSITION}{index}", depth + 1)
    else:
        yield path, item


def _is_plain_list(item: tuple[Any, ...] | list[Any]) -> bool:
    """Such as the samples' classes or their file names."""
    return isinstance(item, list) and (all(type(x) is int for x in item) or all(type(x) is str for x in item))


def _as_arrays(saved: object) -> Contents:
    found: Contents = {}
    for count, (name, item) in enumerate(leaves(saved, _is_plain_list)):
        require_nodes(count)
        array = np.asarray(item) if isinstance(item, np.ndarray | list | str | int | float) else None
        found[name] = array if array is not None and array.dtype.kind in "biufU" else None
    return found


def _read_npy(path: Path) -> Contents:
    with open(path, "rb") as stream:
        return {"": _read_array(stream, path.stat().st_size, "the array", path, 0)}


def _read_npz(path: Path) -> Contents:
    found: Contents = {}
    with open(path, "rb") as stream, zipfile.ZipFile(stream) as archive:
        require_unpacked(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            start = _start_of(member, stream) if member.compress_type == zipfile.ZIP_STORED else None
            with archive.open(member) as part:
                is_array = part.read(6) == np.lib.format.MAGIC_PREFIX
                what = f"the array {name!r}"
                found[name] = _read_array(part, member.file_size, what, path, start) if is_array else None
    return found


def _start_of(member: zipfile.ZipInfo, stream: IO[bytes]) -> int:
    """A member's bytes follow a header of 30 bytes, which ends with the lengths of two more fields."""
    stream.seek(member.header_offset + 26)
    return int(member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4))))


def _read_array(stream: IO[bytes], size: int, what: str, path: Path, start: int | None) -> Array | None:
    """`start` is where the stream lies in the file, unless it is compressed.

    NumPy allocates whatever the header declares, so the header is checked first.
    """
    stream.seek(0)
    old = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.kind not in "biufUS":
        return None
    length = require_size(shape, what, path, stored=start is not None) * dtype.itemsize
    if length > size:
        raise ValueError(f"{what} is truncated")
    if start is not None and length > _MOST_LOADED:
        return np.asarray(np.memmap(path, dtype, "c", start + stream.tell(), shape, "F" if is_fortran else "C"))
    stream.seek(0)
    array = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _read_safetensors(path: Path) -> Contents:
    import safetensors

    found: Contents = {}
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes()), key=lambda entry: entry[0]):
        kind, data = tensor["dtype"], tensor["data"]
        if kind == "BF16":
            array = torch_files.from_bfloat16(np.frombuffer(data, "<u2"))
        elif kind == "BOOL":
            array = np.frombuffer(data, bool)
        elif kind[0] in _SAFETENSORS_TYPES and kind[1:] in ("8", "16", "32", "64"):
            array = np.frombuffer(data, f"{_SAFETENSORS_TYPES[kind[0]]}{int(kind[1:]) // 8}")
        else:
            found[name] = None
            continue
        found[name] = array.reshape(tensor["shape"])
    return found


def _read_tensor(path: Path) -> Contents:
    """ONNX's TensorProto has no signature, so it is what is left to try."""
    from google.protobuf.message import DecodeError

    tensor = onnx.TensorProto()
    try:
        tensor.ParseFromString(path.read_bytes())
    except DecodeError:
        tensor.Clear()
    if not tensor.data_type or tensor.data_location == tensor.EXTERNAL or math.prod(tensor.dims) < 0:
        raise ValueError("it is no whole .npy, .npz, .pt or safetensors file, and no ONNX tensor")
    array = onnx.numpy_helper.to_array(tensor)
    array = array.astype(np.float32) if tensor.data_type == tensor.BFLOAT16 else array
    return {str(tensor.name): array if is_numeric(array) else None}
