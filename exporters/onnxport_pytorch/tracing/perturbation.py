"""Changing what a model keeps between calls, to see whether its next call reads that.

A delay line or a warm-up shows in the results only after many calls. This shows it after two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

_MANY_CALLS = 1_000_003
WINDOWS = (1024, *range(3, 129))
"""The lengths at which a growing list is tried. Code that empties a full list reads it at one length alone."""
_QUESTIONS = ("lt", "le", "gt", "ge", "eq", "ne", "bool", "mod", "floordiv", "and")


class Disturbance:
    """`places` has holders and their keys, as from `Snapshot.moved`. The `growing` lists are filled to `length`."""

    def __init__(self, places: Iterable[tuple[Any, Any]], growing: Iterable[Any], length: int) -> None:
        self.has_asked_a_counter = False
        """A counter may decide something only at a few of its values, so any question about it counts."""
        self._noise = torch.Generator().manual_seed(0)
        methods = {f"__{name}__": self._asking(getattr(int, f"__{name}__")) for name in _QUESTIONS}
        methods |= {name: self._counting(getattr(int, name)) for name in ("__add__", "__sub__")}
        self._counter = type("Counter", (int,), {**methods, "__hash__": int.__hash__})
        for holder, key in places:
            holder[key] = pytree.tree_map(self._another, holder[key])
        for items in growing:
            items.extend([items[-1]] * ((getattr(items, "maxlen", None) or length) - len(items)))

    def _another(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if item.is_floating_point() or item.is_complex():
                return item + 1 + torch.rand(item.shape, generator=self._noise).to(item.dtype)
            return ~item if item.dtype == torch.bool else item + min(_MANY_CALLS, torch.iinfo(item.dtype).max)
        if type(item) is int:
            return self._counter(item + _MANY_CALLS)
        return not item if type(item) is bool else item + 1 if type(item) is float else item

    def _asking(self, method: Callable[..., object]) -> Callable[..., object]:
        def ask(*arguments: object) -> object:
            self.has_asked_a_counter = True
            return method(*arguments)

        return ask

    def _counting(self, method: Callable[..., object]) -> Callable[..., object]:
        def count(*arguments: object) -> object:
            result = method(*arguments)
            return self._counter(result) if isinstance(result, int) else result

        return count
