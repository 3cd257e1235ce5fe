"""Reading the tensors that `torch.save` wrote, without PyTorch, which a machine that only runs ONNX files lacks.

The file is a pickle. Every class or function that it names is replaced with one from here, so none of its code runs.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from onnxport._base.limits import require_size, require_unpacked
from onnxport._base.specs import Array

_OLD_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
_BFLOAT16 = "BFloat16Storage"
_STORAGES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    _BFLOAT16: "<f4",
    "BoolStorage": "?",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
}


def is_torch_file(start: bytes) -> bool:
    """The first member of the zip format is FOLDER/data.pkl. The format from before PyTorch 1.6 has a number."""
    if start.startswith(b"PK\x03\x04"):
        return start[30 : 30 + int.from_bytes(start[26:28], "little")].endswith(b"/data.pkl")
    return start.startswith(b"\x80") and _OLD_MAGIC in start[:32]


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def load(path: Path) -> object:
    """The saved object, with arrays in place of its tensors. Objects of other classes come back empty."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            file.seek(0)
            return _load_old(file, path.stat().st_size)
        with zipfile.ZipFile(file) as archive:
            require_unpacked(size := sum(member.file_size for member in archive.infolist()), path)
            first = archive.namelist()[0]
            reader = _Reader(io.BytesIO(archive.read(first)), size)
            saved = reader.load()
            for key in reader.storages:
                with archive.open(f"{first.removesuffix('.pkl')}/{key}") as member:
                    reader.fill(key, member)
            return saved


def _load_old(file: IO[bytes], size: int) -> object:
    """Three pickles about the format, the object, its storages' keys, and then each storage after its length."""
    for _ in range(3):
        _Reader(file, 0).load()
    reader = _Reader(file, size)
    saved = reader.load()
    for key in _Reader(file, 0).load():
        file.read(8)
        reader.fill(key, file)
    return saved


class _Skipped:
    """Stands in for any other class or function."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass

    def __setitem__(self, *_: object) -> None:
        pass

    def extend(self, _: object) -> None:
        pass


class _Storage:
    """Its values are filled in after the pickle has been read. The tensors are views of them."""

    def __init__(self, kind: str, count: int) -> None:
        self.kind, self.values = kind, np.zeros(count, _STORAGES[kind])


def _tensor(storage: _Storage, offset: int, shape: Sequence[int], strides: Sequence[int], *_: object) -> object:
    if not isinstance(storage, _Storage):
        return _Skipped()
    values = storage.values
    require_size(shape, "a tensor", stored=True)
    steps = [stride * values.itemsize for stride in strides]
    return np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps)  # it checks the bounds


_STAND_INS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


class _Reader(pickle.Unpickler):
    """`size` is the most bytes that the storages can have."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        super().__init__(stream, encoding="latin-1")
        self.storages: dict[str, _Storage] = {}
        self._left = size

    def find_class(self, module: str, name: str) -> Any:
        return name if name in _STORAGES else _STAND_INS.get(f"{module}.{name}", _Skipped)

    def persistent_load(self, reference: Any) -> object:
        if reference[0] != "storage" or reference[1] not in _STORAGES:
            raise ValueError("it holds a whole model, or tensors of an unusual type")
        _, kind, key, _, count, *_ = reference
        if key not in self.storages:
            self._left -= count * (2 if kind == _BFLOAT16 else np.dtype(_STORAGES[kind]).itemsize)
            if self._left < 0:
                raise ValueError("it is truncated")
            self.storages[key] = _Storage(kind, count)
        return self.storages[key]

    def fill(self, key: str, stream: IO[bytes]) -> None:
        storage = self.storages[key]
        stored = np.dtype("<u2" if storage.kind == _BFLOAT16 else storage.values.dtype)
        values = np.frombuffer(stream.read(storage.values.size * stored.itemsize), stored, storage.values.size)
        storage.values[:] = from_bfloat16(values) if storage.kind == _BFLOAT16 else values
