"""A source operator as its converter sees it, and the table of a framework's converters."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from onnxport.graph._builder import Builder
from onnxport.graph._values import BadAttribute, InvalidNode, Unsupported, Value

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
_REQUIRED: Any = object()


class Warn(Protocol):
    def __call__(self, code: str, message: str, *, op: str | None = None) -> None: ...


@dataclass(slots=True)
class SourceNode:
    """One operator of the source. Tensors are variables: a read sees the latest write to that name.

    A reader that has more to say about its nodes makes a subclass.
    """

    type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    where: str | None = None
    """The place to show in reports, if the name is not enough: a source line, say."""
    aliases: Sequence[str] = ()
    """More exact names for the type, such as a Python layer's class. A converter under one of them is preferred."""


class Op:
    """A node with its input values. Attributes are read through the methods, so that unread ones can be reported.

    A method with no default raises `InvalidNode` if the attribute is absent. One value and a list of one are the same.
    """

    def __init__(self, node: SourceNode, inputs: list[Value], context: object = None, warn: Warn | None = None) -> None:
        self.node = node
        self.type = node.type
        self.inputs = inputs
        self._context, self._warn = context, warn
        self._read: set[str] = set()

    def context(self, kind: builtins.type[T]) -> T:
        """What the exporter shares with its converters, which must be of this class."""
        if not isinstance(self._context, kind):
            raise TypeError(f"the converter of {self.type} needs a {kind.__name__} as its context")
        return self._context

    def warn(self, code: str, message: str) -> None:
        """Add a warning about this operator type to the report."""
        if self._warn:
            self._warn(code, message, op=self.type)

    def like(self, node: SourceNode, inputs: list[Value]) -> Op:
        """Another operation in the same context, for a converter that calls another converter."""
        return Op(node, inputs, self._context, self._warn)

    def take(self, least: int, most: int | None = None) -> list[Value]:
        """The inputs, after checking their number."""
        most = least if most is None else most
        if not least <= len(self.inputs) <= most:
            expected = least if least == most else f"{least} to {most}"
            raise InvalidNode(f"it has {len(self.inputs)} inputs and needs {expected}")
        return self.inputs

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def has(self, key: str) -> bool:
        return key in self.node.attributes

    def ignore(self, *keys: str) -> None:
        """Accept attributes that have no effect here."""
        self._read.update(keys)

    def unread(self) -> list[str]:
        return [key for key in self.node.attributes if key not in self._read]

    def raw(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        value = self.node.attributes.get(key, default)
        if value is _REQUIRED:
            raise BadAttribute(f"the attribute {key!r} is missing")
        return value

    def _list(self, key: str, default: Any, convert: Callable[[Any], T]) -> list[T]:
        value = self.raw(key, default)
        items = value.ravel().tolist() if isinstance(value, np.ndarray) else value
        try:
            return [convert(item) for item in (items if isinstance(items, list | tuple | range) else [items])]
        except (TypeError, ValueError, OverflowError):
            raise BadAttribute(f"the attribute {key!r} cannot be {value!r:.60}") from None

    def _one(self, key: str, default: Any, convert: Callable[[Any], T]) -> T:
        items = self._list(key, default, convert)
        if len(items) != 1:
            raise BadAttribute(f"the attribute {key!r} has {len(items)} values and needs one")
        return items[0]

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return self._one(key, default, _whole)

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return self._one(key, default, float)

    def flag(self, key: str, default: bool = _REQUIRED) -> bool:
        return bool(self._one(key, default, _whole))

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return self._one(key, default, _text)

    def choice(self, key: str, choices: Sequence[Word], *, required: bool = False) -> Word:
        """One of `choices`, of which the first is the default. Any other value raises `Unsupported`."""
        value = self.text(key) if required else self.text(key, choices[0])
        if value not in choices:
            raise Unsupported(f"{key} is {value!r:.40}")
        return cast(Word, value)

    def integers(self, key: str, default: Sequence[int] = _REQUIRED) -> list[int]:
        return self._list(key, default, _whole)

    def numbers(self, key: str, default: Sequence[float] = _REQUIRED) -> list[float]:
        return self._list(key, default, float)

    def texts(self, key: str, default: Sequence[str] = _REQUIRED) -> list[str]:
        return self._list(key, default, _text)


def _whole(item: Any) -> int:
    if isinstance(item, str | bytes) or int(item) != item or not -(2**63) <= item < 2**63:
        raise ValueError(item)
    return int(item)


def _text(item: Any) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


Converter = Callable[[Builder, Op], Value | Sequence[Value | None]]
"""Returns the node's outputs in order. One that is left off, or None, is a problem only if something reads it.

Read and check attributes before shapes: where shapes are unknown, the converter stops at the first that it needs.
"""
C = TypeVar("C", bound=Converter)


class Registry:
    """A framework's converters by operator type. `harmless` attributes have no effect on any operator."""

    def __init__(self, harmless: Collection[str] = ()) -> None:
        self.harmless = frozenset(harmless)
        self.converters: dict[str, Converter] = {}
        self.refusals: dict[str, str] = {}

    def register(self, *types: str) -> Callable[[C], C]:
        """The first line of the converter's docstring is its note in the operator table."""

        def add(converter: C) -> C:
            for name in types:
                if name in self.converters:
                    raise ValueError(f"two converters for {name}")
                self.converters[name] = converter
            return converter

        return add

    def refuse(self, *types: str, reason: str) -> None:
        """Say why known operators have no converter."""
        self.refusals |= dict.fromkeys(types, reason)

    def key_of(self, node: SourceNode) -> str | None:
        """The name under which the node's converter is registered, if it has one."""
        return next((name for name in (*node.aliases, node.type) if name in self.converters), None)

    def __or__(self, other: Registry) -> Registry:
        """The converters of both. Where both have one, the other's wins."""
        joined = Registry(self.harmless | other.harmless)
        joined.converters, joined.refusals = self.converters | other.converters, self.refusals | other.refusals
        return joined
