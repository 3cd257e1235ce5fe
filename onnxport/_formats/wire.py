"""Protobuf's wire format, read in place: bulk data comes back as views of the file, never as copies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Array

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

__all__ = ["BYTES", "FIXED32", "FIXED64", "VARINT", "Field", "WireError", "fields", "parsing"]


class WireError(Exception):
    """The bytes are not the message that was expected."""

    def __init__(self, cause: str, offset: int, *, truncated: bool = False) -> None:
        super().__init__(f"{cause} at byte {offset:,}")
        self.offset = offset
        self.truncated = truncated


@contextmanager
def parsing(file: StrPath, what: str) -> Iterator[None]:
    """Turn a `WireError` into a report on `file`, which should have been `what` ("a Caffe2 net")."""
    try:
        yield
    except WireError as error:
        if error.truncated:
            code, message = "truncated_file", f"the file is truncated, or is not {what}: {error}."
        else:
            code, message = "corrupt_file", f"the file is damaged, or is not {what}: {error}."
        message += " Download or save it again."
        raise InvalidError(code, message, file=file, where=f"byte {error.offset}") from None


class Field:
    """One field, whose payload is `data[start:end]`. Neighbouring fixed-width fields of one number form one Field."""

    __slots__ = ("data", "end", "kind", "number", "offset", "start", "value")

    def __init__(self, data: memoryview, number: int, kind: int, offset: int, start: int, end: int, value: int) -> None:
        self.data = data
        self.number = number
        self.kind = kind
        self.offset = offset
        """Where the field's tag is."""
        self.start = start
        self.end = end
        self.value = value

    def _wrong_kind(self) -> WireError:
        return WireError(f"field {self.number} has the wrong type", self.offset)

    def integer(self) -> int:
        """A varint, as a signed 64-bit number."""
        if self.kind != VARINT:
            raise self._wrong_kind()
        return _signed(self.value)

    def integers(self) -> list[int]:
        """This part of a repeated varint field, packed or not."""
        if self.kind != BYTES:
            return [self.integer()]
        numbers, position = [], self.start
        while position < self.end:
            value, position = _varint(self.data, position, self.end)
            numbers.append(_signed(value))
        return numbers

    def array(self, dtype: Literal["<f4", "<f8"] = "<f4") -> Array:
        """This part of a repeated float or double field, packed or not, as a view."""
        width = 4 if dtype == "<f4" else 8
        length = self.end - self.start
        if self.kind == BYTES and length % width == 0:
            return np.frombuffer(self.data, dtype, length // width, self.start)
        if self.kind != (FIXED32 if width == 4 else FIXED64):
            raise self._wrong_kind()
        stride = width + self.start - self.offset
        return np.ndarray((self.value,), dtype, self.data, self.start, (stride,))

    def view(self) -> memoryview:
        if self.kind != BYTES:
            raise self._wrong_kind()
        return self.data[self.start : self.end]

    def text(self) -> str:
        return str(self.view(), "utf-8", "backslashreplace")

    def fields(self) -> Iterator[Field]:
        """The fields of a nested message."""
        if self.kind != BYTES:
            raise self._wrong_kind()
        return fields(self.data, self.start, self.end)


def fields(data: memoryview, start: int = 0, end: int | None = None) -> Iterator[Field]:
    """The fields of the message in `data[start:end]`, in wire order. Offsets count from the start of `data`."""
    end = len(data) if end is None else end
    position = start
    while position < end:
        offset = position
        tag = data[position]
        position += 1
        if tag > 127:
            tag, position = _varint(data, offset, end)
        kind, first, value = tag & 7, position, 0
        if tag < 8:
            raise WireError("a field is numbered 0", offset)
        if kind in (VARINT, BYTES):
            if position < end and data[position] < 128:
                value = data[position]
                position += 1
            else:
                value, position = _varint(data, position, end)
            if kind == BYTES:
                first = position
                position += value
        elif kind in (FIXED32, FIXED64):
            stride = first - offset + (4 if kind == FIXED32 else 8)
            value = _run_length(data, offset, first - offset, stride, end)
            position = offset + value * stride
        else:
            raise WireError(f"unknown wire type {kind}", offset)
        if position > end:
            cause = f"{position - end:,} bytes are missing from the field"
            raise WireError(cause, offset, truncated=end == len(data))
        yield Field(data, tag >> 3, kind, offset, first, position, value)


def _run_length(data: memoryview, offset: int, tag_size: int, stride: int, end: int) -> int:
    """How many fixed-width fields in a row share the tag at `offset`. Every tag is checked."""
    most = (end - offset) // stride
    tag = data[offset : offset + tag_size]
    count = 1
    while count < min(most, 8):
        if data[offset + count * stride : offset + count * stride + tag_size] != tag:
            return count
        count += 1
    while count < most:
        step = min(most - count, count * 8, 1 << 16)
        for index, byte in enumerate(tag):
            differs = np.ndarray((step,), np.uint8, data, offset + count * stride + index, (stride,)) != byte
            if differs.any():
                step = int(differs.argmax())
                most = count + step
        count += step
    return count


def _varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    value = 0
    for index in range(position, min(end, position + 10)):
        byte = data[index]
        value |= (byte & 127) << (7 * (index - position))
        if byte < 128:
            return value & 0xFFFF_FFFF_FFFF_FFFF, index + 1
    raise WireError("a number has no end", position, truncated=end == len(data) < position + 10)


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def encode_varint(value: int) -> bytes:
    value &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field_header(number: int, length: int) -> bytes:
    """The tag and length that go before a payload of `length` bytes."""
    return encode_varint(number << 3 | BYTES) + encode_varint(length)
