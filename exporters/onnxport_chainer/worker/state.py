"""Undoing what a run changes in a model, so that every trace and trial starts from the same state."""

import argparse
import collections
import contextlib
import sys
import types
from typing import Any, Dict, Iterable, List, Tuple

import chainer
import numpy as np

from .failures import is_project_file

_OF_A_MODEL = (chainer.Link, chainer.Variable, argparse.Namespace, types.SimpleNamespace)
_LARGEST_ARRAY = 1 << 26
"""A larger array that is no parameter is taken for a data set, which a model does not write to."""


class Snapshot:
    """Everything that the links reach: attributes, containers, arrays, and the user's classes and globals.

    Random generators are left to move on, because noise is found by comparing runs. So are parameters, which are
    read-only once they are set.
    """

    def __init__(self, *roots: Any) -> None:
        self._containers: List[Tuple[Any, Any]] = []
        self._arrays: List[Tuple[Any, Any]] = []
        self._classes: List[Tuple[type, Dict[str, Any]]] = []
        seen, waiting = {}, list(roots)
        while waiting:
            item = waiting.pop()
            if item is not None and type(item) not in (int, float, bool, str) and id(item) not in seen:
                seen[id(item)] = item
                waiting.extend(self._save(item))

    def _save(self, item: Any) -> Iterable[Any]:
        """Returns what the item refers to. Only its type is consulted, since it may be a stand-in of any kind."""
        kind = type(item)
        if issubclass(kind, dict):
            self._containers.append((item, dict(item)))
            return [value for key, value in dict.items(item) if not (type(key) is str and key == "__builtins__")]
        if kind in (list, set, collections.deque):
            self._containers.append((item, list(item)))
            return list(item)
        if issubclass(kind, tuple):
            return list(item)
        if kind is np.ndarray and item.flags.writeable and item.nbytes <= _LARGEST_ARRAY and item.dtype.kind in "biuf":
            self._arrays.append((item, item.copy()))
        elif kind is types.MethodType:
            return [item.__self__]
        elif kind is types.FunctionType and is_project_file(item.__code__.co_filename):
            return [item.__globals__, item.__defaults__, *_closed_over(item)]
        elif kind is types.ModuleType and is_project_file(vars(item).get("__file__")):
            return [vars(item)]
        elif issubclass(kind, type):
            if _is_users(item):
                self._classes.append((item, dict(vars(item))))
                return [*vars(item).values(), *item.__bases__]
        elif not issubclass(kind, chainer.Parameter) and (issubclass(kind, _OF_A_MODEL) or _is_users(kind)):
            return [getattr(item, "__dict__", None), kind]
        return []

    def changed_lists(self) -> List[Any]:
        """The lists and queues that have changed since, or that a changed attribute or entry holds."""
        found = [
            c for c, content in self._containers if not isinstance(c, dict) and [*map(id, c)] != [*map(id, content)]
        ]
        found += [table[key] for table, key, _ in self.changed_entries()]
        return [item for item in found if type(item) in (list, collections.deque)]

    def earlier_lengths(self) -> Dict[int, int]:
        """By the id of each container, how long it was, or the list that it has replaced."""
        own = {id(container): len(content) for container, content in self._containers}
        return {**{id(t[key]): own[id(old)] for t, key, old in self.changed_entries() if id(old) in own}, **own}

    def changed_entries(self) -> List[Tuple[Any, Any, Any]]:
        """Each dictionary and key that has changed since, with the earlier value."""
        tables = [(table, content) for table, content in self._containers if isinstance(table, dict)]
        return [(t, key, old.get(key)) for t, old in tables for key, now in dict.items(t) if now is not old.get(key)]

    def restore(self) -> None:
        for container, content in self._containers:
            if isinstance(container, dict):
                _restore_dictionary(container, content)
            else:
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(content)
        for array, values in self._arrays:
            with contextlib.suppress(ValueError):  # it has since become a parameter's, and read-only
                np.copyto(array, values)
        for kind, attributes in self._classes:
            for name, value in attributes.items():
                if vars(kind).get(name) is not value:
                    setattr(kind, name, value)


def _restore_dictionary(dictionary: Dict[Any, Any], content: Dict[Any, Any]) -> None:
    for key in [key for key in dictionary if key not in content]:
        if not isinstance(dictionary[key], types.ModuleType):  # a package keeps what was imported from it
            del dictionary[key]
    for key, value in content.items():
        if key not in dictionary or dictionary[key] is not value:
            dictionary[key] = value


def _closed_over(function: Any) -> List[Any]:
    found = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable is not set
            found.append(cell.cell_contents)
    return found


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and is_project_file(vars(module).get("__file__"))
