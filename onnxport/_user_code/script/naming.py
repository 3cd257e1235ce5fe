"""The names by which `--module` knows a script's models: `Reader`, `Reader#2`, `Sam.image_encoder`, `Net.encode`."""

import collections
import weakref
from typing import Any, Dict, List, Optional, Tuple

from .framework import Framework


class Models:
    """Every model that the script has made and still holds."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._alive: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
        self._numbers: Dict[int, Tuple[str, int]] = {}
        """By id, each one's class and which of its instances it is."""
        self._counts: Dict[str, int] = collections.Counter()

    def add(self, model: Any) -> None:
        if id(model) not in self._alive:
            self._alive[id(model)], kind = model, type(model).__name__
            self._counts[kind] += 1
            self._numbers[id(model)] = kind, self._counts[kind]

    def _parts(self, model: Any) -> List[Tuple[str, Any]]:
        try:
            return self._framework.parts(model)
        except AttributeError:  # its constructor has failed
            return []

    def whole(self) -> List[Any]:
        """Those that are no part of another."""
        every = [model for model in self._alive.values() if self._parts(model)]
        every = [model for model in every if not self._framework.is_wrapper(model)]
        inner = {id(part) for model in every for _, part in self._parts(model) if part is not model}
        return [model for model in every if id(model) not in inner]

    def names(self, models: List[Any]) -> List[str]:
        """A class is numbered only where that is needed to tell two of its instances apart."""
        whole = sorted(self.whole(), key=lambda owner: -len(self._parts(owner)))
        places = []
        for model in models:
            found = ((owner, path) for owner in whole for path, part in self._parts(owner) if part is model)
            places.append(next(found, (model, "")))
        names = []
        for owner, path in places:
            name = self._framework.class_name(owner)
            if any(other is not owner and self._framework.class_name(other) == name for other, _ in places):
                name += "#{}".format(self._numbers.get(id(owner), ("", 1))[1])
            names.append(name + "." + path if path else name)
        return names

    def method_named(self, name: str, model: Any) -> Optional[str]:
        """None unless the name means this model. It is empty unless the name ends in one of its methods."""
        head, _, rest = name.partition(".")
        kind, _, number = head.partition("#")
        for owner in list(self._alive.values()) if rest else [model]:
            if self._framework.class_name(owner) != kind:
                continue
            if number and str(self._numbers.get(id(owner), ("", 0))[1]) != number:
                continue
            parts, (path, _, method) = dict(self._parts(owner)), rest.rpartition(".")
            if parts.get(rest) is model:
                return ""
            if rest not in parts and parts.get(path) is model:
                return "" if method in ("forward", "__call__") else method
        return None
