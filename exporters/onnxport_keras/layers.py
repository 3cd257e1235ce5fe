"""A model as Keras describes it: layers, and the calls that connect them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from onnxport.graph import Array


@dataclass(frozen=True)
class Ref:
    """A tensor: one of the outputs of one of a layer's calls."""

    layer: str
    call: int = 0
    output: int = 0


@dataclass
class Call:
    """Any argument may be a `Ref`, or hold some."""

    arguments: list[Any]
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Layer:
    kind: str
    """The class under its newest name, or an operator like `tf.math.add` or `ops.Add`."""
    name: str
    config: dict[str, Any]
    """Its settings in Keras 2's spelling, without those that play no part in inference."""
    entry: dict[str, Any]
    """Its description in the file."""
    parts: dict[str, Layer] = field(default_factory=dict)
    """What a wrapper holds, by the names under which Keras 3 saves their weights."""
    model: Model | None = None
    is_custom: bool = False
    is_trainable: bool = True
    arrays: list[Array] | None = None
    """Its own weights, in Keras 2's layout. None if they are not at hand."""
    sublayers: dict[str, Array] = field(default_factory=dict)
    """The weights within a custom layer, by paths like `dense/0`, where the file does not keep their order."""

    @property
    def saved(self) -> dict[str, Any]:
        """Its settings as the file has them."""
        return config if isinstance(config := self.entry["config"], dict) else {}

    @property
    def inner(self) -> list[Layer]:
        return list((self.model.layers if self.model else self.parts).values())

    @property
    def is_operator(self) -> bool:
        return self.kind.startswith(("tf.", "ops.")) and not self.is_custom

    def with_inner(self) -> Iterator[Layer]:
        yield self
        for layer in self.inner:
            yield from layer.with_inner()


@dataclass
class Model:
    """A Sequential model takes this form too."""

    is_sequential: bool
    layers: dict[str, Layer] = field(default_factory=dict)
    calls: dict[str, list[Call]] = field(default_factory=dict)
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    input_keys: list[str] | None = None
    output_keys: list[str] | None = None
    """These two are in the order of the tensors, if the model takes or gives a dictionary."""
    first_calls: dict[str, int] = field(default_factory=dict)
    """The number that the file gives a nested model's first call, which here is 0 like any other layer's."""


def mapped(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and dictionaries, with `change` applied to each thing of this kind.

    Dictionaries come out sorted, which is the order in which Keras lists their tensors.
    """
    if isinstance(item, kind):
        return change(item)
    if isinstance(item, list):
        return [mapped(part, kind, change) for part in item]
    if isinstance(item, slice):
        return slice(*mapped([item.start, item.stop, item.step], kind, change))
    return {key: mapped(item[key], kind, change) for key in sorted(item)} if isinstance(item, dict) else item


def found_in(item: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(item, kind, found.append)
    return found
