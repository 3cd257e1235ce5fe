"""Passing onnxport's own objects between the two processes, which run the same code as the same user.

Arrays travel beside the pickle, so that the two sides may have different versions of NumPy, and so that weights which
are still a view of their checkpoint need not be copied.
"""

from __future__ import annotations

import io
import pickle
import re
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxport.graph import Array
from onnxport.plugin import OnnxportError

Message = dict[str, Any]
_WORTH_MAPPING = 1 << 20


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    file: str


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.buffers: list[Array] = []

    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, PurePath):
            return "path", str(item)
        if isinstance(item, OnnxportError):
            return "error", type(item), item.problems
        if isinstance(item, onnx.ModelProto):
            return "model", np.frombuffer(item.SerializeToString(), np.uint8)
        if not isinstance(item, np.ndarray):
            return None
        if item.flags.f_contiguous and not item.flags.c_contiguous:
            return "transposed", item.T
        if place := self._place_in_file(item):
            return "mapped", item.dtype.name, item.shape, *place
        self.buffers.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
        return "array", item.dtype.name, item.shape, len(self.buffers) - 1

    def _place_in_file(self, array: Array) -> tuple[str, int] | None:
        if array.nbytes < _WORTH_MAPPING or not array.flags.c_contiguous:
            return None
        start = array.ctypes.data
        holding = (m for m in self._unchanged_mappings if m.start <= start and start + array.nbytes <= m.end)
        return next(((m.file, m.offset + start - m.start) for m in holding), None)

    @cached_property
    def _unchanged_mappings(self) -> list[_Mapping]:
        """The mapped files to which this process has written nothing. Only Linux tells."""
        try:
            text = Path("/proc/self/smaps").read_text(errors="surrogateescape")
        except OSError:
            return []
        pattern = r"^(\w+)-(\w+) r.-p (\w+) \S+ \d+ +(/.*)\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB"
        found = (
            _Mapping(int(a, 16), int(b, 16), int(c, 16), file) for a, b, c, file in re.findall(pattern, text, re.M)
        )
        return [mapping for mapping in found if Path(mapping.file).is_file()]


class _Unpacker(pickle.Unpickler):
    def __init__(self, message: Message) -> None:
        super().__init__(io.BytesIO(message["pickle"].tobytes()))
        self._buffers = message["buffers"]

    def persistent_load(self, key: Any) -> Any:
        match key:
            case "path", text:
                return Path(text)
            case "error", kind, problems:
                return kind.of(problems)
            case "model", content:
                return onnx.ModelProto.FromString(content.tobytes())
            case "transposed", array:
                return array.T
            case "mapped", dtype, shape, file, offset:
                return np.asarray(np.memmap(file, dtype, "c", offset, shape))
            case _, dtype, shape, index:
                return self._buffers[index].view(dtype).reshape(shape)


def pack(item: object) -> Message:
    packer = _Packer(file := io.BytesIO())
    packer.dump(item)
    return {"pickle": np.frombuffer(file.getvalue(), np.uint8), "buffers": packer.buffers}


def unpack(message: Message) -> Any:
    return _Unpacker(message).load()
