"""The building blocks of a v1 file: little-endian, unaligned, and with no lengths to skip by."""

from __future__ import annotations

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.graph import Array, require_size, wire

_LONGEST_TEXT = 1 << 16
_WIDE_TEXT = re.compile(rb"(?:..)*?\0\0", re.DOTALL)
_NARROW_TEXT = re.compile(rb"[^\0]*\0")


def wide(text: str) -> bytes:
    return f"{text}\0".encode("utf-16-le")


class Cursor:
    def __init__(self, data: memoryview, file: Path) -> None:
        self.data, self._file = data, file
        self.position = 0
        self.version = 1
        self.double = False
        """The precision of the node being read."""

    def take(self, size: int) -> memoryview:
        start = self.position
        if start + size > len(self.data):
            raise wire.WireError(
                f"{start + size - len(self.data):,} bytes are missing from the value", start, truncated=True
            )
        self.position += size
        return self.data[start : self.position]

    def _unpack(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def flag(self) -> bool:
        return bool(self._unpack("<B"))

    def i32(self) -> int:
        return int(self._unpack("<i"))

    def i64(self) -> int:
        return int(self._unpack("<q"))

    def f64(self) -> float:
        return float(self._unpack("<d"))

    def element(self) -> float:
        return float(self._unpack("<d" if self.double else "<f"))

    def count(self) -> int:
        """A number of items that are yet to come, each of at least a byte."""
        start, count = self.position, int(self._unpack("<Q"))
        if count > len(self.data) - self.position:
            raise wire.WireError(f"there is no room for {count:,} items", start, truncated=True)
        return count

    def flags(self) -> list[bool]:
        return [bool(byte) for byte in self.take(self.axis_count(self.count()))]

    def axis_count(self, count: int) -> int:
        if not 0 <= count <= 0xFF:
            raise wire.WireError(f"a list has {count:,} axes", self.position)
        require_size([1] * count, "a shape", self._file)
        return count

    def _terminated(self, pattern: re.Pattern[bytes]) -> memoryview:
        end = self.position + _LONGEST_TEXT
        match = pattern.match(self.data, self.position, end)
        if match is None:
            raise wire.WireError("a name has no end", self.position, truncated=end > len(self.data))
        return self.take(match.end() - self.position)

    def text(self) -> str:
        return str(self._terminated(_WIDE_TEXT)[:-2], "utf-16-le", "replace")

    def skip_narrow_text(self) -> None:
        self._terminated(_NARROW_TEXT)

    def accept(self, marker: str) -> bool:
        """Step over the marker if it comes next."""
        encoded = wide(marker)
        found = self.data[self.position : self.position + len(encoded)] == encoded
        self.position += len(encoded) if found else 0
        return found

    def expect(self, marker: str) -> None:
        if not self.accept(marker):
            truncated = self.position + len(wide(marker)) > len(self.data)
            raise wire.WireError(f"the marker {marker} is missing", self.position, truncated=truncated)

    def shape(self) -> tuple[int, ...]:
        return tuple(self.i32() for _ in range(self.axis_count(self.i32())))

    def image_shape(self) -> tuple[int, ...]:
        """A shape, or the oldest files' width, height and channels, which are 64 bits wide and mean (C, W, H)."""
        start = self.position
        first, second = self.i32(), self.i32()
        self.position = start
        if second or (first == 0 and self.version >= 3):
            return self.shape()
        width, height, channels = self.i64(), self.i64(), self.i64()
        return channels, width, height

    def matrix(self) -> Array:
        """A view of shape (columns, rows), since the elements are column-major."""
        start = self.position
        if bytes(self.take(1)) != b"d":
            raise wire.WireError("a matrix is not dense", start)
        self.expect("BMAT")
        width = self.i64()
        self.text()
        self.i32()
        rows, columns = self.i64(), self.i64()
        if width not in (4, 8) or not (0 <= rows < 2**32 and 0 <= columns < 2**32):
            raise wire.WireError(f"a matrix has {rows} by {columns} elements of {width} bytes", start)
        require_size([rows * columns], "a matrix", self._file, stored=True)
        elements = np.frombuffer(self.take(rows * columns * width), f"<f{width}")
        self.expect("EMAT")
        return elements.reshape(columns, rows) if elements.size else elements
