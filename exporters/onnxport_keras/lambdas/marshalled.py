"""The parts of a marshalled code object that say what it computes.

Python's own `marshal` reads only its own version's code, and is not safe on a stranger's data.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from onnxport.graph import MAX_NESTING


class NotPlain(Exception):
    """The function is not plain arithmetic, or is not code of the Python that it is being read as."""


@dataclass(frozen=True)
class Layout:
    """How a range of Python's versions lays out the start of a code object."""

    numbers: int
    """How many 32-bit numbers come first. The first is the number of parameters, and the last holds the flags."""
    has_joined_names: bool = False
    """From 3.11, one tuple names the local variables and those of the closure."""


@dataclass(frozen=True)
class Code:
    parameters: int
    instructions: bytes
    constants: tuple[Any, ...]
    global_names: tuple[Any, ...]
    variables: tuple[Any, ...]


_SINGLES = {"N": None, "T": True, "F": False, ".": Ellipsis}
_STAR_ARGUMENTS = 0x04 | 0x08


def read_code(data: bytes, layout: Layout) -> Code:
    stream = _Stream(data)
    if stream.kind() != "c":
        raise NotPlain("it is not a code object")
    parameters, *_, flags = (stream.number("<i") for _ in range(layout.numbers))
    instructions, constants, global_names, variables, following = (stream.item() for _ in range(5))
    if not isinstance(instructions, bytes) or not isinstance(following, bytes if layout.has_joined_names else tuple):
        raise NotPlain("it is another Python's code")
    if not all(isinstance(part, tuple) for part in (constants, global_names, variables)):
        raise NotPlain("it is another Python's code")
    if flags & _STAR_ARGUMENTS or not 0 < parameters <= len(variables):
        raise NotPlain("it does not take its input as a plain parameter")
    return Code(parameters, instructions, constants, global_names, variables)


class _Stream:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self._referred: list[Any] = []
        self._interned: list[str] = []

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if count < 0 or self._position > len(self._data):
            raise NotPlain("it is cut short")
        return self._data[start : self._position]

    def number(self, form: str) -> Any:
        return struct.unpack(form, self.take(struct.calcsize(form)))[0]

    def kind(self) -> str:
        """A high bit says that later items may refer to this one."""
        byte = self.take(1)[0]
        self._referred += [None] * (byte >> 7)
        return chr(byte & 0x7F)

    def item(self, depth: int = 0) -> Any:
        place = len(self._referred)
        kind = self.kind()
        is_referred = len(self._referred) > place
        value = self._value(kind, depth)
        if is_referred:
            self._referred[place] = value
        return value

    def _value(self, kind: str, depth: int) -> Any:
        if kind in _SINGLES:
            return _SINGLES[kind]
        if kind in "iIg":
            return self.number({"i": "<i", "I": "<q", "g": "<d"}[kind])
        if kind == "s":
            return self.take(self.number("<i"))
        if kind in "tuaAzZ":
            text = self.take(self.number("B" if kind in "zZ" else "<i")).decode(errors="replace")
            self._interned += [text] * (kind == "t")
            return text
        if kind in "rR":
            earlier, index = self._referred if kind == "r" else self._interned, self.number("<i")
            if 0 <= index < len(earlier):
                return earlier[index]
        if kind in "():" and depth < MAX_NESTING:
            count = 3 if kind == ":" else self.number("B" if kind == ")" else "<i")
            items = tuple(self.item(depth + 1) for _ in range(count))
            return slice(*items) if kind == ":" else items
        raise NotPlain("it defines another function" if kind == "c" else "it has a constant that is no plain number")
