"""Putting a model back as it was, so that one run cannot change what a later run or trace sees.

Models cache grids by shape and grow tables on demand. A trace would freeze what an earlier run left behind, and would
itself leave fake tensors there.
"""

from __future__ import annotations

import argparse
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxport_pytorch.loading.random_weights import digest

_CONTAINERS = (dict, list, set, deque)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_LARGEST_COPY = 1 << 26
_DEEPEST = 4
_ABSENT = object()
_WATCHERS = ("torch", "onnxport", "onnxport_pytorch")
"""The packages whose hooks are no part of the model."""


class _Cell:
    """A variable of a closure, which is read and set like any entry of a dictionary."""

    def __init__(self, cell: types.CellType) -> None:
        self._cell = cell

    def get(self, _name: str, default: object = None) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:
            return default

    __getitem__ = get

    def __setitem__(self, _name: str, value: object) -> None:
        self._cell.cell_contents = value


class Snapshot:
    """The attributes, buffers and containers of each module, and the outer variables that its methods and hooks use.

    Parameters are too large to copy, and so are a few buffers: a change to their values is not undone.
    """

    def __init__(self, module: torch.nn.Module, *, values: bool = True) -> None:
        self._keeps_values = values
        self._seen: dict[int, object] = {}
        """By id. The objects are kept, so that no other gets the same one."""
        self._contents: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._variables: list[tuple[dict[str, Any] | _Cell, str, object]] = []
        self._caches: list[Any] = []
        parts = [part for part in module.modules() if not _is_lazy(part)]
        for part in parts:
            self._remember(part.__dict__, 0)
        for kind in {kind for part in parts for kind in type(part).__mro__ if _is_own(kind)}:
            for name, member in vars(kind).items():
                if not name.startswith("__") or name == "__call__":
                    self._remember(getattr(member, "__func__", member), 1)

    def _remember(self, item: Any, depth: int) -> None:
        if isinstance(item, torch.nn.Module | torch.nn.Parameter) or id(item) in self._seen or depth > _DEEPEST:
            return
        self._seen[id(item)] = item
        if isinstance(item, torch.Tensor):
            is_plain = type(item) is torch.Tensor and item.layout == torch.strided and not item.is_meta
            if self._keeps_values and is_plain and not item.is_quantized and item.nbytes <= _LARGEST_COPY:
                self._tensors.append((item, item.detach().clone()))
        elif isinstance(item, (*_CONTAINERS, tuple)):
            if not isinstance(item, tuple):
                self._contents.append((item, dict(item) if isinstance(item, dict) else list(item)))
            for part in list(item.values() if isinstance(item, dict) else item):
                if part is not None and not isinstance(part, int | float | str):
                    self._remember(part, depth + 1)
        elif inspect.isfunction(item):
            self._remember_variables(item)
        elif inspect.ismethod(item):
            self._remember((item.__func__, item.__self__), 0)
        elif isinstance(item, functools.partial):
            self._remember((item.func, *item.args, *item.keywords.values()), 0)
        elif hasattr(type(item), "cache_clear"):
            self._caches.append(item)
        elif (isinstance(item, _NAMESPACES) or _is_own(type(item))) and hasattr(item, "__dict__"):  # a helper object
            self._remember(item.__dict__, depth + 1)

    def _remember_variables(self, function: types.FunctionType) -> None:
        """Its closure and defaults, where a hook keeps its cache, and its globals if it is the user's."""
        self._remember(getattr(function, "__wrapped__", None), 1)
        if str(function.__globals__.get("__name__")).partition(".")[0] in _WATCHERS:
            return
        self._remember(function.__defaults__, 0)
        places: list[tuple[dict[str, Any] | _Cell, str]] = [(_Cell(cell), "") for cell in function.__closure__ or ()]
        places += [(function.__globals__, name) for name in function.__code__.co_names] if _is_own(function) else []
        for holder, name in places:
            if (value := holder.get(name, _ABSENT)) is not _ABSENT:
                self._variables.append((holder, name, value))
                self._remember(value, 1)

    def moved(self) -> Iterator[tuple[Any, Any]]:
        """Each holder and key whose value has changed since. A tensor that has changed in place has the key `...`."""
        for container, content in self._contents:
            if isinstance(content, dict):
                yield from ((container, k) for k, now in dict.items(container) if _has_moved(now, content.get(k)))
            elif not isinstance(container, set) and _has_moved(list(container), content):
                yield from ((container, index) for index in range(len(container)))
        yield from ((table, name) for table, name, value in self._variables if _has_moved(table.get(name), value))
        yield from ((tensor, ...) for tensor, values in self._tensors if _has_moved(tensor, values))

    def grown(self) -> Iterator[Any]:
        """The lists and queues that have become longer since, or have replaced a shorter one."""
        lengths = {id(container): len(content) for container, content in self._contents}
        for container, content in self._contents:
            is_table = isinstance(content, dict)
            for now, old in ((container.get(k), v) for k, v in content.items()) if is_table else [(container,) * 2]:
                if isinstance(now, list | deque) and len(now) > lengths.get(id(old), len(now)):
                    yield now

    def restore(self) -> bool:
        """Returns whether anything had changed."""
        changes = list(self._undo())
        for cache in self._caches:
            cache.cache_clear()
        return bool(changes)

    def _undo(self) -> Iterator[object]:
        for container, content in self._contents:
            if _differs(container, content):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(content)
                yield container
        for namespace, name, value in self._variables:
            if namespace.get(name, _ABSENT) is not value:
                namespace[name] = value
                yield name
        for tensor, values in self._tensors:
            if tensor.shape != values.shape or tensor.dtype != values.dtype:
                tensor.data = values
                yield tensor
            elif not torch.equal(tensor, values) and not torch.equal(tensor.nan_to_num(), values.nan_to_num()):
                tensor.data.copy_(values)
                yield tensor


def _differs(container: Any, content: Any) -> bool:
    if len(container) != len(content):
        return True
    if isinstance(content, dict):
        return any(dict.get(container, key, _ABSENT) is not value for key, value in content.items())
    return any(now is not before for now, before in zip(container, content, strict=True))


def _has_moved(now: Any, before: Any) -> bool:
    """Only tensors and numbers count, and only by their values."""
    if now is before:
        return False
    first, second = (
        [leaf for leaf in pytree.tree_leaves(item) if isinstance(leaf, torch.Tensor | int | float)]
        for item in (now, before)
    )
    return len(first) != len(second) or any(
        digest(a) != digest(b) if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) else repr(a) != repr(b)
        for a, b in zip(first, second, strict=True)
    )


def _is_lazy(module: torch.nn.Module) -> bool:
    """Its first run makes its parameters, and that must last."""
    return isinstance(module, torch.nn.modules.lazy.LazyModuleMixin)


def _is_own(definition: Any) -> bool:
    """Whether a class or function is the user's, and not Python's or an installed library's."""
    members = vars(definition).values() if inspect.isclass(definition) else [definition]
    files = [member.__code__.co_filename for member in members if inspect.isfunction(member)]
    if not files and inspect.isclass(definition):
        files = [getattr(sys.modules.get(definition.__module__), "__file__", None) or "<frozen"]
    return any("-packages" not in file and not file.startswith(_NOT_OWN) for file in files)


_NOT_OWN = (inspect.__file__.removesuffix("inspect.py"), "<frozen", "<string>", "<eval_with_key>")
