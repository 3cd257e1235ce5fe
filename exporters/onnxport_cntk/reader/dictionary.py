"""The protobuf Dictionary that a v2 file consists of, as Python values. Arrays are views of the file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxport.graph import Array, require_nesting, require_nodes, require_size, wire
from onnxport.plugin import UnsupportedError
from onnxport_cntk.network import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, DATA_TYPES, END_AXIS, SEQUENCE, Axis

_DYNAMIC = 2**31 - 1
_SPECIAL_AXES = {_DYNAMIC - 1: ALL_STATIC_AXES, _DYNAMIC - 2: "unknown", _DYNAMIC - 3: END_AXIS, _DYNAMIC - 4: ALL_AXES}
_LARGE_HEADER = 8
_SMALL_ENTRY = 1024


def read(data: memoryview, file: Path, *, large: bool) -> dict[str, Any]:
    """The `large` container keeps the arrays' elements after the message, in the order in which it names them."""
    if not large:
        return _Decoder(file).dictionary(wire.fields(data), 0)
    end = _LARGE_HEADER + int.from_bytes(data[4:_LARGE_HEADER], "little")
    if end > len(data):
        raise wire.WireError(f"{end - len(data):,} bytes of the graph are missing", len(data), truncated=True)
    tail = _Tail(data, end)
    root = _Decoder(file, tail).dictionary(wire.fields(data, _LARGE_HEADER, end), 0)
    if tail.position != len(data):
        raise wire.WireError("there are more bytes than the weights need", tail.position)
    return root


@dataclass
class _Tail:
    data: memoryview
    position: int

    def take(self, dtype: str, count: int) -> Array:
        start = self.position
        self.position += count * np.dtype(dtype).itemsize
        if self.position > len(self.data):
            raise wire.WireError(
                f"{self.position - len(self.data):,} bytes of an array are missing", start, truncated=True
            )
        return np.frombuffer(self.data, dtype, count, start)


class _Decoder:
    """Most entries recur byte for byte in every layer, so each is decoded once. The results must not be changed."""

    def __init__(self, file: Path, tail: _Tail | None = None) -> None:
        self._file = file
        self._tail = tail
        self._arrays = 0
        self._seen: dict[bytes, tuple[str, Any]] = {}

    def dictionary(self, parts: Iterator[wire.Field], depth: int) -> dict[str, Any]:
        entries = {}
        for part in parts:
            if part.number != 2:
                continue
            content = part.view().tobytes() if part.end - part.start < _SMALL_ENTRY else None
            entry = None if content is None else self._seen.get(content)
            if entry is None:
                arrays = self._arrays
                entry = self._entry(part, depth)
                if content is not None and arrays == self._arrays:
                    self._seen[content] = entry
            entries[entry[0]] = entry[1]
        return entries

    def _entry(self, entry: wire.Field, depth: int) -> tuple[str, Any]:
        key, value = "", None
        for part in entry.fields():
            if part.number == 1:
                key = part.text()
            elif part.number == 2:
                value = self._value(part, depth)
        return key, value

    def _value(self, value: wire.Field, depth: int) -> Any:
        for part in value.fields():
            if part.number > 2:
                return self._content(part, depth)
        return None

    def _content(self, part: wire.Field, depth: int) -> Any:
        match part.number:
            case 8:
                return part.text()
            case 3:
                return bool(part.integer())
            case 4 | 5:
                return part.integer()
            case 6 | 7:
                return _number(part)
            case 9:
                return _shape(part)
            case 10:
                return _axis(part)
            case 11:
                require_nesting(depth + 1, self._file)
                for count, _ in enumerate(part.fields(), 1):  # the nodes are such a list, and decoding them is slow
                    require_nodes(count, self._file)
                return [self._value(item, depth + 1) for item in part.fields()]
            case 12:
                require_nesting(depth + 1, self._file)
                return self.dictionary(part.fields(), depth + 1)
            case 13:
                return self._array(part)
        raise wire.WireError(f"a value has the unknown type {part.number}", part.offset)

    def _array(self, array: wire.Field) -> Array:
        """Half-precision values are stored as float32, and stay so."""
        self._arrays += 1
        parts = {part.number: part for part in array.fields()}
        data_type = parts[1].integer() if 1 in parts else 0
        if data_type in (5, 6):
            message = "the model has quantized weights, which have no conversion. Export the model they were made from."
            raise UnsupportedError("unsupported_type", message, file=self._file, where=f"byte {array.offset}")
        if data_type not in DATA_TYPES:
            raise wire.WireError(f"an array has the unknown data type {data_type}", array.offset)
        shape = _shape(parts[3])[::-1] if 3 in parts else ()
        count = require_size(shape, "an array", self._file, stored=True)
        dtype: Literal["<f4", "<f8"] = "<f8" if data_type == 2 else "<f4"
        if self._tail:
            return self._tail.take(dtype, count).reshape(shape)
        values = parts.get(5 if data_type == 2 else 4)
        runs = [run.array(dtype) for run in values.fields()] if values else []
        if sum(map(len, runs)) != count:
            raise wire.WireError(f"an array of shape {list(shape)} has {sum(map(len, runs)):,} values", array.offset)
        return (runs[0] if len(runs) == 1 else np.concatenate([np.empty(0, dtype), *runs])).reshape(shape)


def _number(part: wire.Field) -> float:
    numbers = part.array("<f4" if part.number == 6 else "<f8")
    if len(numbers) != 1:
        raise wire.WireError("a number is malformed", part.offset)
    return float(numbers[0])


def _shape(shape: wire.Field) -> tuple[int, ...]:
    return tuple(size for part in shape.fields() for size in part.integers())


def _axis(axis: wire.Field) -> Axis:
    parts = {part.number: part for part in axis.fields()}
    index = parts[1].integer() if 1 in parts else 0
    if index != _DYNAMIC:
        return _SPECIAL_AXES.get(index, index)
    name = parts[2].text() if 2 in parts else ""
    ordered = 3 in parts and parts[3].integer()
    return SEQUENCE + name if ordered and name != "defaultBatchAxis" else BATCH_AXIS
