"""Holding the arguments of the Python API to their annotations, so that a wrong type is a usage error.

msgspec cannot express `str | os.PathLike`. pydantic is slow to import, and its strict mode refuses NumPy's integers.
"""

from __future__ import annotations

import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from onnxport._base.problems import Problem, Report, StrPath
from onnxport._base.specs import TensorSpec

P = ParamSpec("P")
R = TypeVar("R", bound=Report)
T = TypeVar("T")

_NUMBERS: dict[object, type] = {int: numbers.Integral, float: numbers.Real}
_NOUNS: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
    types.NoneType: "None",
}


def checks_types(function: Callable[P, R]) -> Callable[P, R]:
    """Make a command answer arguments of the wrong type with a report whose status is `usage`.

    The names in the function's annotations must exist at run time. Only types are checked: a value outside a
    `Literal`'s choices, like any other bad value, is the function's to explain.
    """
    return _checked(function, function, inspect.signature(function), typing.get_type_hints(function))


def takes_fields_of(options: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Turn a function of one dataclass into a command whose parameters are that class's fields.

    Their types are checked as by `checks_types`.
    """

    def decorate(function: Callable[[T], R]) -> Callable[P, R]:
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(options(*args, **kwargs))

        signature = inspect.signature(options).replace(return_annotation=function.__annotations__["return"])
        # The module of the options cannot import these two names, because that would slow `--help`.
        hints = typing.get_type_hints(options, localns={"StrPath": StrPath, "TensorSpec": TensorSpec})
        hints = {name: hints[name] for name in signature.parameters}
        return _checked(run, function, signature, hints | {"return": typing.get_type_hints(function)["return"]})

    return decorate


def _checked(
    run: Callable[P, R], documented: Callable[..., R], signature: inspect.Signature, hints: dict[str, Any]
) -> Callable[P, R]:
    @functools.wraps(documented)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        call, given = signature.bind(*args, **kwargs), []
        for name, value in call.arguments.items():
            kind, hint = signature.parameters[name].kind, hints.get(name, object)
            if kind is inspect.Parameter.VAR_KEYWORD:  # it is annotated with `Unpack` of a `TypedDict`
                keywords = typing.get_type_hints(typing.get_args(hint)[0])
                given += [(key, item, keywords.get(key, object)) for key, item in value.items()]
            else:
                call.arguments[name] = _with_python_numbers(value, hint)
                given += [
                    (name, item, hint) for item in (value if kind is inspect.Parameter.VAR_POSITIONAL else [value])
                ]
        problems = [
            Problem("bad_argument", f"`{name}` takes {_describe(hint)}, not {reprlib.repr(x)} ({type(x).__name__}).")
            for name, x, hint in given
            if not _fits(x, hint)
        ]
        if problems:
            refusal: R = hints["return"](status="usage", problems=problems)
            return refusal
        return run(*call.args, **call.kwargs)

    checked.__signature__, checked.__annotations__ = signature, hints  # type: ignore[attr-defined]
    return checked


def _with_python_numbers(value: Any, hint: Any) -> Any:
    """Where a number is wanted, NumPy's becomes Python's, since reports and metadata are written as JSON."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return functools.reduce(_with_python_numbers, parts, value)
    if kind is Mapping and parts[1] in _NUMBERS and isinstance(value, Mapping):
        return {key: _with_python_numbers(item, parts[1]) for key, item in value.items()}
    return value.item() if kind in _NUMBERS and isinstance(value, np.number) else value


def _fits(value: object, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return any(_fits(value, type(choice)) for choice in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    if kind is bool:  # 0, 1, None and NumPy's booleans mean what they seem to, but the string "false" does not
        return value is None or isinstance(value, numbers.Integral) or type(value).__name__ in ("bool", "bool_")
    if kind in _NUMBERS:
        return isinstance(value, _NUMBERS[kind]) and not isinstance(value, bool)
    if not isinstance(value, kind):
        return False
    return _items_fit(value, kind, parts) if parts and issubclass(kind, Iterable) else True


def _items_fit(value: Any, kind: type, parts: tuple[Any, ...]) -> bool:
    if issubclass(kind, Mapping):
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    if kind is tuple and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0:
        return False
    # Looking into a generator would use it up.
    return not isinstance(value, Collection) or all(_fits(item, parts[0]) for item in value)


def _describe(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return " or ".join(_describe(part) for part in parts if part is not types.NoneType)
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if kind in _NOUNS:
        return _NOUNS[kind]
    if parts and issubclass(kind, Mapping):
        values = "anything" if parts[1] in (object, Any) else _describe(parts[1])
        return f"a dictionary from {_describe(parts[0])} to {values}"
    if parts and issubclass(kind, Iterable):
        return f"a list in which each item is {_describe(parts[0])}"
    return f"a {kind.__name__}"
