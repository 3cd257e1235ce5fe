"""Building a configuration object from dotted `--arg` names, such as `config.width=6`, and from a file's values."""

import collections.abc
import contextlib
import copy
import difflib
import inspect
import re
import typing
from typing import Any, Callable, Dict, List

from .failures import CodeError, one_line
from .options import named_parameters

FILE = "*"
"""After a name and a dot, it stands for all the fields that a file gives."""


class Settings(Dict[str, Any]):
    """For a parameter that names no class. Its fields can be read by key or as attributes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.__dict__ = self

    def __reduce__(self) -> Any:
        return type(self), (dict(self),)


class _Fields(Dict[str, Any]):
    """Those that the user gave for one object. The `typed` ones must each have a use, and a file may hold more."""

    def __init__(self) -> None:
        self.typed: List[str] = []


def with_objects(maker: Any, arguments: Dict[str, Any], is_mentioned: Callable[[str], bool]) -> Dict[str, Any]:
    """The arguments, with an object for each dotted group. `is_mentioned` says whether the code may read a field."""
    root = _Fields()
    for key in sorted(arguments, key=lambda key: (not key.endswith(FILE), key.count("."))):
        fields, (*outer, last) = root, key.split(".")
        for name in outer:
            inner = fields[name] = _as_fields(fields.get(name, {}))
            if not isinstance(inner, _Fields):
                raise CodeError("usage", "bad_arg", "--arg {}: {} is a plain value, with no fields.".format(key, name))
            fields.typed.append(name)
            fields = inner
        if last == FILE:
            fields.update(_as_fields(arguments[key]))
        else:
            fields[last] = arguments[key]
            fields.typed.append(last)
    return _arguments(maker, root, "", is_mentioned)


def _as_fields(table: Any) -> Any:
    if isinstance(table, list):
        return [_as_fields(item) for item in table]
    if isinstance(table, _Fields) or not isinstance(table, dict):
        return table
    fields = _Fields()
    fields.update((key, _as_fields(item)) for key, item in table.items())
    return fields


def _arguments(maker: Any, fields: _Fields, path: str, is_mentioned: Callable[[str], bool]) -> Dict[str, Any]:
    hints: Dict[str, Any] = {}
    with contextlib.suppress(Exception):  # an annotation may name what is imported only for type checkers
        hints.update(typing.get_type_hints(maker))
        hints.update(typing.get_type_hints(maker.__init__) if inspect.isclass(maker) else {})
    defaults: Dict[str, Any] = {}
    with contextlib.suppress(TypeError, ValueError):
        defaults = {p.name: p.default for p in inspect.signature(maker).parameters.values() if p.default is not p.empty}
    for name, field in getattr(maker, "__dataclass_fields__", {}).items():
        if callable(field.default_factory) and isinstance(fields.get(name), _Fields):
            defaults[name] = field.default_factory()
    return {
        name: _made(item, hints.get(name), defaults.get(name), path + str(name), is_mentioned)
        for name, item in fields.items()
    }


def _made(item: Any, hint: Any, default: Any, path: str, is_mentioned: Callable[[str], bool]) -> Any:
    """An object of the annotated class, or else a changed copy of the default, or else `Settings`."""
    choices = [kind for kind in getattr(hint, "__args__", None) or [hint] if inspect.isclass(kind)]
    kind = next((kind for kind in choices if kind.__module__ not in ("builtins", "typing", "argparse", "types")), None)
    kind = None if getattr(hint, "__origin__", None) in (dict, Dict, collections.abc.Mapping) else kind
    if type(item) is list:
        return [_made(part, kind, None, path, is_mentioned) for part in item]
    if not isinstance(item, _Fields):
        return item
    if hasattr(default, "__dataclass_fields__"):  # it may compute some fields from the others
        kind, own = type(default), (name for name, field in default.__dataclass_fields__.items() if field.init)
        item.update({name: getattr(default, name) for name in own if name not in item})
    elif isinstance(default, dict) or hasattr(default, "__dict__"):
        kind = None
    if kind is None or issubclass(kind, dict) or named_parameters(kind) == []:
        return _filled(copy.deepcopy(default) if kind is None else kind(), item, path, is_mentioned)
    names = named_parameters(kind)
    for name in (name for name in item.typed if not (is_mentioned(name) if names is None else name in names)):
        raise _unknown(path, name, names or ())
    if names is not None:  # a file also has the settings of training
        for name in set(item) - set(names):
            del item[name]
    try:
        return kind(**_arguments(kind, item, path + ".", is_mentioned))
    except CodeError:
        raise
    except Exception as error:
        message = "{} cannot be made of --arg {} ({}). Give each field like --arg {}.NAME=VALUE."
        raise CodeError("usage", "bad_arg", message.format(kind.__name__, path, one_line(error), path)) from None


def _filled(holder: Any, fields: _Fields, path: str, is_mentioned: Callable[[str], bool]) -> Any:
    holder = holder if isinstance(holder, dict) or hasattr(holder, "__dict__") else Settings()
    own = holder if isinstance(holder, dict) else {key: getattr(holder, key) for key in dir(holder) if key[0] != "_"}
    for name in (name for name in fields.typed if name not in own and not is_mentioned(name)):
        raise _unknown(path, name, own)
    for name, item in fields.items():
        value = _made(item, None, own.get(name), "{}.{}".format(path, name), is_mentioned)
        holder.__setitem__(name, value) if isinstance(holder, dict) else setattr(holder, name, value)
    return holder


def _unknown(path: str, name: str, known: Any) -> CodeError:
    near = difflib.get_close_matches(name, [str(key) for key in known], 1)
    advice = "Did you mean {}.{}?".format(path, near[0]) if near else "Check its spelling, or leave it out."
    message = "--arg {}.{} has no effect: the model's code has no such field. {}".format(path, name, advice)
    return CodeError("usage", "unused_option", message)


def mentions(text: str, name: str) -> bool:
    """Whether source code names a field, or hands a whole object's fields on as keywords."""
    return bool(re.search(r"\b{}\b|[(,]\s*\*\*(?!_*kw)[^\W\d]".format(re.escape(name)), text))
