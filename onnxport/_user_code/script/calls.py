"""One call of a model: copies of its arguments and results, and making the same call with other values."""

import collections.abc
import copy
import enum
import itertools
import types
from typing import Any, Callable, Dict, List, Sequence, Tuple

from .framework import Framework

_DEEPEST = 6
_PLAIN = (type(None), bool, int, float, str, bytes, enum.Enum, range, slice)
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)


class Call:
    """Its arrays and constants have dotted names, like `batch.image` and `state.0`."""

    def __init__(
        self, framework: Framework, model: Any, method: str, function: Any, args: Sequence[Any], kwargs: Dict[str, Any]
    ) -> None:
        self._framework, self.method, self._function = framework, method, function
        names = framework.parameter_names(model, method)[: len(args)]
        rest = range(len(names), len(args))
        self._positional = names + ["input_{}".format(index) if len(args) > 1 else "input" for index in rest]
        self.arrays: Dict[str, Any] = {}
        self._given: Dict[str, Any] = {}
        self.constants: Dict[str, str] = {}
        """Each as Python would spell it, or the name of its class in angle brackets."""
        self._arguments = self._rebuilt(dict(zip(self._positional, args), **kwargs), "", self._keep)
        self.moment = framework.moment(model)
        self.results: List[Any] = []
        self.written: Dict[str, Any] = {}
        """The new values of the arrays that the call has changed in place."""

    def finish(self, result: Any) -> None:
        self.results = self.as_numpy(result)
        for name, array in self._given.items():
            after, before = self._framework.to_numpy(array), self._framework.to_numpy(self.arrays[name])
            if after.tobytes() != before.tobytes():
                self.written[name] = after.copy()
        self._given.clear()

    def _keep(self, name: str, item: Any) -> Any:
        if self._framework.is_array(item):
            self._given[name], self.arrays[name] = item, self._framework.copy_of(item)
            return self.arrays[name]
        self.constants[name] = _spelt(item)
        return _fresh(item)

    def _rebuilt(self, item: Any, path: str, leaf: Callable[[str, Any], Any]) -> Any:
        """A copy of whatever holds arrays, with what `leaf` makes of each array and of each part that holds none."""
        parts = _parts(item, self._framework) if not path or arrays_in(item, self._framework) else []
        if path and not parts:
            return leaf(path, item)
        made = [(key, self._rebuilt(part, "{}.{}".format(path, key).lstrip("."), leaf)) for key, part in parts]
        if isinstance(item, tuple):
            values = [part for _, part in made]
            return type(item)(*values) if hasattr(item, "_fields") else type(item)(values)
        if isinstance(item, dict):
            return _dictionary_like(item, made)
        holder = copy.copy(item)
        table = holder if isinstance(holder, (list, collections.abc.MutableMapping)) else vars(holder)
        for key, part in made:
            table[key] = part
        return holder

    def arguments(self, values: Dict[str, Any]) -> Tuple[List[Any], Dict[str, Any]]:
        """With these arrays and constants in place of the script's. A new name is passed by keyword."""
        given = self._rebuilt(self._arguments, "", lambda name, item: values[name] if name in values else _fresh(item))
        given.update((name, item) for name, item in values.items() if name not in {**self.arrays, **self.constants})
        return [given.pop(name) for name in self._positional], given

    def entry(self, model: Any) -> Callable[..., Any]:
        """The method through which the script entered the model. A subclass may have another of that name."""
        function = getattr(self._framework.base, self.method) if self._function is None else self._function
        return types.MethodType(function, model)

    def again(self, model: Any) -> List[Any]:
        args, kwargs = self.arguments({name: self._framework.copy_of(array) for name, array in self.arrays.items()})
        return self.as_numpy(self.entry(model)(*args, **kwargs))

    def as_numpy(self, result: Any) -> List[Any]:
        return [self._framework.to_numpy(array).copy() for array in arrays_in(result, self._framework)]


def _dictionary_like(item: Any, entries: Sequence[Tuple[Any, Any]]) -> Any:
    """Without the subclass's own methods, which may take a key for an index."""
    base: Any = next(kind for kind in (collections.OrderedDict, dict) if isinstance(item, kind))
    holder, table = base.__new__(type(item)), dict(entries)
    for key, part in entries:
        base.__setitem__(holder, key, part)
    if type(item).__dictoffset__:  # its entries may be attributes too
        own = holder if vars(item) is item else {key: table.get(key, part) for key, part in vars(item).items()}
        object.__setattr__(holder, "__dict__", own)
    return holder


def _parts(item: Any, framework: Framework) -> List[Tuple[Any, Any]]:
    if framework.is_array(item) or isinstance(item, (*_PLAIN, *_CODE, framework.base)):
        return []
    if isinstance(item, collections.abc.MutableMapping):
        return list(item.items())
    if isinstance(item, (list, tuple)):
        return list(zip(getattr(item, "_fields", itertools.count()), item))
    return list(getattr(item, "__dict__", {}).items())


def arrays_in(item: Any, framework: Framework, depth: int = 0) -> List[Any]:
    if framework.is_array(item):
        return [item]
    parts = _parts(item, framework) if depth < _DEEPEST else []
    return [array for _, part in parts for array in arrays_in(part, framework, depth + 1)]


def _fresh(item: Any) -> Any:
    """A model may fill an empty list or dictionary that it is given."""
    return copy.copy(item) if isinstance(item, (list, dict, set)) else item


def _spelt(item: Any, depth: int = 0) -> str:
    if type(item).__module__ == "numpy" and hasattr(item, "item"):
        item = item.item()
    if isinstance(item, _PLAIN) or depth > _DEEPEST:
        return repr(item)
    if isinstance(item, dict):
        return "{" + ", ".join("{!r}: {}".format(key, _spelt(part, depth + 1)) for key, part in item.items()) + "}"
    if isinstance(item, (list, tuple)):
        parts = ", ".join(_spelt(part, depth + 1) for part in item)
        return "[{}]".format(parts) if isinstance(item, list) else "({}{})".format(parts, "," * (len(item) == 1))
    return "<{}>".format(type(item).__name__)
