"""Protobuf's text format, read without a schema, so that fields from a fork never stop the parser."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from onnxport._base.limits import MAX_NODES, require_nesting, require_nodes
from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Array
from onnxport._formats.sniff import require_file
from onnxport._formats.text import as_utf8

__all__ = ["Message", "decode", "parse", "read"]

T = TypeVar("T")

_GAP = r"(?:[ \t\n\r\v\f]++|#[^\n]*+)*+"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_WORD = rf"[0-9.][A-Za-z0-9_.]*+(?:(?<=[eE])[+-][0-9]++[fF]?)?|{_NAME}"
_SKIP = re.compile(_GAP)
_FIELD = re.compile(rf"({_NAME}|\[[A-Za-z0-9_./ \t]++\]){_GAP}(:?){_GAP}")
_SCALAR = re.compile(rf"(-?){_GAP}({_WORD}){_GAP}")
_STRING = re.compile(rf"""("(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'){_GAP}""")
_NUMBER_RUN = re.compile(rf"({_NAME}): -?(?:{_WORD})[ \n]++(?:\1: -?(?:{_WORD})[ \n]++){{7,4096}}+")
"""Weights are written as one field per number. A run of them is cut up in one step."""
_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5})|(.))")
_ESCAPED = dict(zip("abfnrtv\\'\"?", "\a\b\f\n\r\t\v\\'\"?", strict=True))
_INTEGER = re.compile(r"-?(?:(0[xX][0-9a-fA-F]{1,16})|(0[0-7]{0,22})|[1-9][0-9]{0,19})")
_BOOLEANS = {"true": True, "True": True, "t": True, "1": True, "false": False, "False": False, "f": False, "0": False}
_CLOSERS = {"{": "}", "<": ">"}
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#[^\n]*+""")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"{}<>"))


class Message:
    """A block of fields. A getter raises `InvalidError`, with the file and line, if the value has another type."""

    __slots__ = ("fields", "file", "line", "lines")

    def __init__(self, file: StrPath = "", line: int = 1) -> None:
        self.file = file
        self.line = line
        self.fields: dict[str, list[Message | bytes | str]] = {}
        """Each field's values: a block, a quoted string as bytes, or a number or bare word as it was written."""
        self.lines: dict[str, int] = {}
        """The line on which each field first appears."""

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def messages(self, name: str) -> list[Message]:
        return self._all(name, _to_message, "a block in braces")

    def message(self, name: str) -> Message:
        """The block, or an empty one if the field is absent."""
        return self._one(name, self.messages(name), Message(self.file, self.line))

    def integers(self, name: str) -> list[int]:
        return self._all(name, _to_integer, "a whole number")

    def integer(self, name: str, default: int = 0) -> int:
        return self._one(name, self.integers(name), default)

    def numbers(self, name: str) -> list[float]:
        return self._all(name, _to_number, "a number")

    def number(self, name: str, default: float = 0.0) -> float:
        return self._one(name, self.numbers(name), default)

    def array(self, name: str) -> Array:
        """A repeated float field as float32."""
        with np.errstate(over="ignore"):
            return np.array(self.numbers(name), np.float32)

    def booleans(self, name: str) -> list[bool]:
        return self._all(name, _to_boolean, "true or false")

    def boolean(self, name: str, default: bool = False) -> bool:
        return self._one(name, self.booleans(name), default)

    def byte_strings(self, name: str) -> list[bytes]:
        return self._all(name, _to_bytes, "a string in quotes")

    def texts(self, name: str) -> list[str]:
        """Bytes that are not UTF-8 become escapes, so that two names never turn into the same one."""
        return [value.decode("utf-8", "backslashreplace") for value in self.byte_strings(name)]

    def text(self, name: str, default: str = "") -> str:
        return self._one(name, self.texts(name), default)

    def enum(self, name: str, choices: Sequence[str], default: str) -> str:
        """A bare word. A number stands for that entry of `choices`. Any other word is left to the caller."""

        def convert(value: Message | bytes | str) -> str:
            word = _to_word(value)
            return word if word.isidentifier() else dict(enumerate(choices))[_to_integer(word)]

        return self._one(name, self._all(name, convert, "one of its named values, without quotes"), default)

    def values(self, name: str) -> list[Message | bytes | str | float]:
        """Each value as the type that its spelling suggests. Only a word that is no number or boolean stays a str."""
        return [_guess(value) if isinstance(value, str) else value for value in self.fields.get(name, ())]

    def dump(self) -> str:
        """The fields in plain ASCII text format."""
        return " ".join(f"{name}: {_dump(value)}" for name, values in self.fields.items() for value in values)

    def error(self, name: str, cause: str) -> InvalidError:
        """An error on the line of field `name`, or of this block if it has no such field."""
        return _error(self.file, self.lines.get(name, self.line), cause)

    def _all(self, name: str, convert: Callable[[Message | bytes | str], T], expected: str) -> list[T]:
        try:
            return [convert(value) for value in self.fields.get(name, ())]
        except (ValueError, KeyError):
            raise self.error(name, f"`{name}` must be {expected}") from None

    def _one(self, name: str, values: list[T], default: T) -> T:
        if any(value != values[0] for value in values[1:]):
            raise self.error(name, f"`{name}` takes one value, but is given {len(values)} times")
        return values[0] if values else default


def _to_message(value: Message | bytes | str) -> Message:
    if not isinstance(value, Message):
        raise ValueError(value)
    return value


def _to_bytes(value: Message | bytes | str) -> bytes:
    if not isinstance(value, bytes):
        raise ValueError(value)
    return value


def _to_word(value: Message | bytes | str) -> str:
    if not isinstance(value, str):
        raise ValueError(value)
    return value


def _to_boolean(value: Message | bytes | str) -> bool:
    return _BOOLEANS[_to_word(value)]


def _to_integer(value: Message | bytes | str) -> int:
    match = _INTEGER.fullmatch(_to_word(value))
    number = int(match[0], 16 if match[1] else 8 if match[2] else 10) if match else None
    if number is None or not -(2**63) <= number < 2**63:
        raise ValueError(value)
    return number


def _to_number(value: Message | bytes | str) -> float:
    word = _to_word(value)
    if "_" in word:
        raise ValueError(value)
    try:
        return float(word)
    except ValueError:
        return float(_to_integer(word)) if "x" in word.lower() else float(word[:-1] if word[-1] in "fF" else word)


def _guess(word: str) -> str | float:
    for convert in (_to_integer, _to_boolean, _to_number):
        with suppress(ValueError, KeyError):
            return convert(word)
    return word


def _dump(value: Message | bytes | str) -> str:
    if isinstance(value, bytes):
        return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in value) + '"'
    return f"{{ {value.dump()} }}" if isinstance(value, Message) else value


def _error(file: StrPath, line: int, cause: str) -> InvalidError:
    return InvalidError("syntax_error", f"line {line}: {cause}. Correct the file.", file=file, where=f"line {line}")


def read(path: StrPath) -> Message:
    """Parse a file, or raise an `InvalidError` that gives the line."""
    return parse(require_file(path).read_bytes(), path)


def parse(data: bytes, file: StrPath = "") -> Message:
    text = decode(data)
    if text.count("{") + text.count("<") > MAX_NODES:  # to parse so many blocks could take minutes
        require_nodes(_count_outer_blocks(text), file)
    return _Parser(text, file).parse()


def _count_outer_blocks(text: str) -> int:
    """A network's nodes are the blocks that lie in no other."""
    brackets = _STRING_OR_COMMENT.sub("", text).encode("latin-1").translate(None, _NOT_BRACKETS)
    opens = np.isin(np.frombuffer(brackets, np.uint8), list(b"{<"))
    depths = np.cumsum(opens.astype(np.int8) * 2 - 1, dtype=np.int32)
    return int(np.count_nonzero(opens & (depths == 1)))


def decode(data: bytes) -> str:
    """The text with one character per UTF-8 byte, since strings may hold any bytes, and with Unix line ends."""
    return as_utf8(data, "replace").decode("latin-1")


class _Parser:
    """`position` always rests on the start of a token. Recursion goes no deeper than `MAX_NESTING`."""

    def __init__(self, text: str, file: StrPath) -> None:
        self.text = text
        self.file = file
        self.position = 0
        self.counted = 0
        self.line_count = 1

    def parse(self) -> Message:
        self.advance(0)
        return self.block("", 0)

    def advance(self, count: int) -> None:
        self.match(_SKIP, count)

    def match(self, pattern: re.Pattern[str], offset: int = 0) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position + offset)
        if found:
            self.position = found.end()
        return found

    def peek(self) -> str:
        return self.text[self.position : self.position + 1]

    def line(self) -> int:
        self.line_count += self.text.count("\n", self.counted, self.position)
        self.counted = self.position
        return self.line_count

    def unexpected(self, expected: str) -> InvalidError:
        rest = self.text[self.position : self.position + 24].partition("\n")[0]
        found = repr(rest.encode("latin-1").decode("utf-8", "replace")) if rest else "the end of the file"
        return _error(self.file, self.line(), f"expected {expected}, but found {found}")

    def block(self, closer: str, depth: int) -> Message:
        message = Message(self.file, self.line())
        require_nesting(depth, self.file)
        self.advance(len(closer))
        while (following := self.peek()) != closer:
            if not following:
                cause = f"the block that opens here has no closing {closer}, so it is missing or the file is truncated"
                raise _error(self.file, message.line, cause)
            self.field(message, depth)
            if self.peek() in (",", ";"):
                self.advance(1)
        self.advance(len(closer))
        return message

    def field(self, message: Message, depth: int) -> None:
        found = _FIELD.match(self.text, self.position)
        if not found:
            raise self.unexpected("a field's name")
        name, colon = found.groups()
        if name not in message.fields:
            message.fields[name] = []
            message.lines[name] = self.line()
        values = message.fields[name]
        if values and (run := self.match(_NUMBER_RUN)):
            values.extend(run[0].split()[1::2])
            self.advance(0)
            return
        self.position = found.end()
        if self.peek() != "[":
            values.append(self.value(name, colon, depth))
            return
        self.advance(1)
        while self.peek() != "]":
            values.append(self.value(name, colon, depth))
            if self.peek() == ",":
                self.advance(1)
            elif self.peek() != "]":
                raise self.unexpected(f"a comma or ] in the list `{name}`")
        self.advance(1)
        if not values:
            del message.fields[name]

    def value(self, name: str, colon: str, depth: int) -> Message | bytes | str:
        following = self.peek()
        if following in _CLOSERS:
            return self.block(_CLOSERS[following], depth + 1)
        if not colon:
            raise self.unexpected(f"a colon or {{ after `{name}`")
        if following in ('"', "'"):
            return self.string()
        found = self.match(_SCALAR)
        if not found:
            raise self.unexpected(f"a value for `{name}`")
        return found[1] + found[2]

    def string(self) -> bytes:
        """Neighbouring strings are one value."""
        parts = []
        while self.peek() in ('"', "'"):
            line = self.line()
            found = self.match(_STRING)
            if not found:
                raise _error(self.file, line, "a string has no closing quote")
            try:
                parts.append(_ESCAPE.sub(_unescape, found[1][1:-1]))
            except (KeyError, ValueError):
                raise _error(self.file, line, "a string has an unknown escape; write a backslash twice") from None
        return "".join(parts).encode("latin-1")


def _unescape(match: re.Match[str]) -> str:
    octal, hexadecimal, code_point, letter = match.groups()
    if octal or hexadecimal:
        return chr((int(octal, 8) if octal else int(hexadecimal, 16)) & 255)
    if code_point:
        return chr(int(code_point[1:], 16)).encode("utf-8", "surrogatepass").decode("latin-1")
    return _ESCAPED[letter]
