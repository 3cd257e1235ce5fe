"""Reading MXNet's weight files, in every version. Dense arrays are views of the file."""

from __future__ import annotations

import io
import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.graph import Array, Arrays, require_nodes, require_size, require_unpacked
from onnxport.plugin import InvalidError
from onnxport_mxnet.recognition import PARAMS_MAGIC, ZIP_MAGIC

DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?", "<i2", "<u2", "<u4", "<u8")
"""By MXNet's type number."""
_BFLOAT16 = 12
_WITH_LONG_SIZES, _WITH_STORAGE, _NUMPY_MODE = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_ZIP_ENTRY = b"PK\x01\x02"
_ADVICE = "Download or save it again."


def read_params(content: memoryview, path: Path, archive: Path | None = None) -> Arrays:
    """The arrays by name, without the prefixes `arg:` and `aux:`. `archive` is the file on disk that held them."""
    if content[:4] == ZIP_MAGIC:
        named = _read_npz(bytes(content), path, archive or path)
    elif content[:16] == PARAMS_MAGIC:
        named = _Reader(content, path).named_arrays()
    else:
        advice = "Pass the .params file that was saved with the model."
        raise InvalidError("bad_weights", "this is not an MXNet weight file.", advice=advice, file=path)
    return {name[4:] if name.startswith(("arg:", "aux:")) else name: array for name, array in named.items()}


class _Reader:
    def __init__(self, content: memoryview, path: Path) -> None:
        self._content, self._path = content, path
        self._offset = len(PARAMS_MAGIC)
        self._filled = 0
        """How many elements the sparse arrays have been given so far."""

    def named_arrays(self) -> Arrays:
        count = self._number("<Q")
        require_nodes(count, self._path)
        arrays = [self._array() for _ in range(count)]
        names = self._number("<Q")
        if count and not names:
            cause = "the arrays in this file have no names, so they are not a model's weights."
            raise InvalidError("bad_weights", cause, advice="Pass the model's .params file.", file=self._path)
        if names != count:
            raise self._damaged(f"{count:,} arrays have {names:,} names")
        named = {bytes(self._take(self._number("<Q"))).decode(errors="replace"): array for array in arrays}
        return {name: array for name, array in named.items() if array is not None}

    def _array(self) -> Array | None:
        """None is an array that was never given a shape."""
        version = self._number("<I")
        storage = self._number("<i") if version in (_WITH_STORAGE, _NUMPY_MODE) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise self._damaged(f"an array has the unknown storage type {storage}")
        stored_shape = self._shape() if storage != _DENSE else None
        if version in (_WITH_LONG_SIZES, _WITH_STORAGE, _NUMPY_MODE):
            shape = self._shape()
        else:
            shape = self._sizes(version, "I")  # the oldest files begin with the rank
        if shape is None or (not shape and version != _NUMPY_MODE):
            return None
        self._take(8)  # the device that held it
        kind = self._number("<i")
        if storage == _DENSE:
            return self._values(kind, shape)
        layouts = [(self._number("<i"), self._shape()) for _ in range(1 if storage == _ROW_SPARSE else 2)]
        values = self._values(kind, stored_shape)
        return self._densify(shape, values, [self._values(*layout) for layout in layouts])

    def _densify(self, shape: tuple[int, ...], values: Array, indices: list[Array]) -> Array:
        self._filled += math.prod(shape)
        require_size([self._filled], "the sparse arrays", self._path)
        dense = np.zeros(shape, values.dtype)
        if not values.size:
            return dense
        try:
            if any(part.dtype.kind != "i" or part.ndim != 1 or (part < 0).any() for part in indices):
                raise ValueError
            if len(indices) == 1:
                dense[indices[0]] = values.reshape(len(indices[0]), *shape[1:])
            else:
                starts, columns = indices
                if len(shape) != 2 or starts.max(initial=0) != len(columns):
                    raise ValueError
                dense[np.repeat(np.arange(shape[0]), np.diff(starts)), columns] = values
        except (ValueError, IndexError):
            raise self._damaged("the indices of a sparse array do not fit it") from None
        return dense

    def _values(self, kind: int, shape: tuple[int, ...] | None) -> Array:
        if shape is None or not 0 <= kind <= _BFLOAT16:
            raise self._damaged(f"an array has no shape, or the unknown type {kind}")
        count = require_size(shape, "an array", self._path, stored=True)
        if kind == _BFLOAT16:  # these are the upper halves of float32 numbers
            halves = np.frombuffer(self._take(2 * count), "<u2")
            return (halves.astype(np.uint32) << 16).view(np.float32).reshape(shape)
        dtype = np.dtype(DTYPES[kind])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).reshape(shape)

    def _shape(self) -> tuple[int, ...] | None:
        rank = self._number("<i")
        return None if rank == -1 else self._sizes(rank, "q")

    def _sizes(self, rank: int, code: str) -> tuple[int, ...]:
        if not 0 <= rank <= 0xFF:
            raise self._damaged(f"an array has {rank:,} axes")
        sizes = self._unpack(f"<{rank}{code}")
        require_size(sizes, "an array", self._path, stored=True)
        return sizes

    def _number(self, layout: str) -> int:
        return int(self._unpack(layout)[0])

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, size: int) -> memoryview:
        start = self._offset
        if size > len(self._content) - start:
            cause = f"the file is cut short: it has {len(self._content):,} bytes and needs at least {start + size:,}."
            raise InvalidError("truncated", cause, advice=_ADVICE, file=self._path)
        self._offset += size
        return self._content[start : self._offset]

    def _damaged(self, what: str) -> InvalidError:
        cause = f"the file is damaged before byte {self._offset:,}: {what}."
        return InvalidError("bad_weights", cause, advice=_ADVICE, file=self._path)


def _read_npz(content: bytes, path: Path, on_disk: Path) -> Arrays:
    """MXNet 2 writes NumPy's format."""
    require_nodes(content.count(_ZIP_ENTRY), path)
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            require_unpacked(sum(member.file_size for member in archive.infolist()), on_disk)
            for member in archive.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # only these stop at a size
                    raise ValueError("it is compressed in a way that NumPy does not use")
                with archive.open(member) as file:
                    unpacked = io.BytesIO(file.read(member.file_size))
                arrays[member.filename.removesuffix(".npy")] = _read_npy(unpacked, path)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, OSError) as error:
        cause = f"this zip archive is not a set of NumPy arrays ({error})."
        raise InvalidError("bad_weights", cause, advice="Pass the model's .params file.", file=path) from None
    return arrays


def _read_npy(file: io.BytesIO, path: Path) -> Array:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    require_size(shape, "an array", path, stored=True)
    if dtype not in map(np.dtype, DTYPES):
        raise ValueError(f"MXNet has no type {dtype}")
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if column_major else "C")
