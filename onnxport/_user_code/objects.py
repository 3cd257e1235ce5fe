"""Looking into the objects of the user's script, without running their code."""

import collections
import contextlib
import enum
import functools
import inspect
import itertools
import logging
import os
import types
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional

from .unset import KNOWN, is_unset

Namespace = Dict[str, Any]
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_CODE = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)
_HOLD_NO_SETTING = (type(None), int, float, complex, str, bytes, range, enum.Enum, os.PathLike, logging.Logger)
_MOST_ITEMS, _DEEPEST = 1000, 8
_ABSENT = object()


class Unmade:
    """An object that a skipped statement would have made. `kind` is its class, if that is the user's."""

    def __init__(self, parts: Iterable[Any] = (), kind: Optional[type] = None) -> None:
        self.parts, self.kind = list(parts), kind
        self.attributes: Dict[str, List[Any]] = {}


def is_a(item: Any, kinds: Any) -> bool:
    """`isinstance` would ask the object, which may be a stand-in."""
    return issubclass(type(item), kinds)


def is_model(item: Any) -> bool:
    kind = item.kind if is_a(item, Unmade) else type(item)
    return hasattr(kind, "named_parameters") or hasattr(kind, "namedparams")


def is_array(item: Any) -> bool:
    return hasattr(type(item), "shape") and hasattr(type(item), "dtype")


def is_code(item: Any) -> bool:
    return is_a(item, _CODE)


def can_change(item: Any) -> bool:
    return not is_a(item, _HOLD_NO_SETTING) and not is_unset(item)


def is_users(definition: Any) -> bool:
    """Whether a module, function or class comes from one of the user's files."""
    if is_a(definition, types.ModuleType):
        return KNOWN in vars(definition)
    if is_a(definition, types.FunctionType):
        return KNOWN in definition.__globals__
    return KNOWN in getattr(inspect.getmodule(definition), "__dict__", ())


def parts(item: Any) -> List[Any]:
    """What an object holds. Modules, and a library's classes and functions, are not looked into."""
    if is_unset(item) or is_a(item, types.ModuleType) or (is_code(item) and not is_users(item)):
        return []
    if is_a(item, Unmade):
        return [*item.parts, *itertools.chain.from_iterable(item.attributes.values())]
    if is_a(item, types.FunctionType):
        return [item.__defaults__, item.__kwdefaults__, *closed_over(item).values()]
    if is_a(item, type):
        return [*vars(item).values(), *item.__bases__]
    if is_a(item, types.MethodType):
        return [item.__self__, item.__func__]
    if is_a(item, functools.partial):
        return [item.func, item.args, item.keywords]
    return [*items(item), *attributes(item).values(), type(item)] if can_change(item) else []


def items(item: Any) -> List[Any]:
    """The first of what a container holds."""
    kind: Any = next((kind for kind in CONTAINERS if is_a(item, kind)), None)
    return list(itertools.islice((dict.values if kind is dict else kind.__iter__)(item), _MOST_ITEMS)) if kind else []


def attributes(item: Any) -> Dict[str, Any]:
    with contextlib.suppress(AttributeError, TypeError):
        found: Dict[str, Any] = object.__getattribute__(item, "__dict__")
        return found
    return {}


def closed_over(function: Any) -> Dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the variable is not set
            found[name] = cell.cell_contents
    return found


def reachable(roots: Iterable[Any], enters: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """The roots and all that they hold, down to a modest depth."""
    seen: Dict[int, Any] = {}
    level = list(roots)
    for _ in range(_DEEPEST):
        fresh = {id(item): item for item in level if id(item) not in seen and can_change(item)}
        seen.update(fresh)
        yield from fresh.values()
        level = [part for item in fresh.values() if enters(item) for part in parts(item)]


def member(item: Any, name: str) -> List[Any]:
    """What `item.name` is. If only running code could tell, the item stands for that part of itself."""
    if is_a(item, types.ModuleType):
        return [vars(item)[name]] if name in vars(item) else []
    if is_a(item, Unmade) and name in item.attributes:
        return list(item.attributes[name])
    is_unmade = is_a(item, Unmade)
    found: Any = inspect.getattr_static(item.kind if is_unmade else item, name, _ABSENT)
    if is_a(found, staticmethod):
        return [found.__func__]
    if is_a(found, classmethod):
        return [types.MethodType(found.__func__, item.kind if is_unmade else item if is_code(item) else type(item))]
    if is_a(found, types.FunctionType) and not is_code(item) and name not in attributes(item):
        return [types.MethodType(found, item)]
    if found is _ABSENT and is_model(item):  # PyTorch keeps these apart
        tables = (attributes(item).get(table, {}) for table in ("_modules", "_parameters", "_buffers"))
        found = next((table[name] for table in tables if name in table), _ABSENT)
    is_computed = hasattr(type(found), "__get__") and not is_code(found)
    return [item if found is _ABSENT or is_computed else found]
