"""Keeping the outermost calls of a script's models."""

import contextlib
import functools
import inspect
import os
import sys
import threading
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

from .calls import Call, arrays_in
from .framework import Framework
from .hooks import Hooks
from .naming import Models
from .program import Program

_ENTRIES = ("__call__", "forward")
_MOST_WITHOUT_WEIGHTS = 16
"""A script may make a new activation or transform for every sample."""


class Candidate:
    """A model that the script has called."""

    def __init__(self, model: Any) -> None:
        self.model, self.count = model, 0
        self.calls: List[Call] = []
        self.callers: List[Tuple[Any, str]] = []
        """The other models whose methods have called it, each with that method's name."""


class Recorder:
    """Stops the program when a model with weights, or else the one that is `wanted`, has had `most` calls."""

    def __init__(self, framework: Framework, program: Program, wanted: Optional[str], most: int) -> None:
        self._framework, self._program, self._wanted, self._most = framework, program, wanted, most
        self._methods = {*_ENTRIES, *([wanted.rpartition(".")[2]] if wanted and "." in wanted else [])}
        self._wrappers: Dict[Tuple[type, str], Tuple[Any, Any]] = {}
        self._classes: Set[type] = set()
        self._inside, self._process = threading.local(), os.getpid()
        self._matches: Dict[int, Tuple[Any, Optional[str]]] = {}
        self._is_on = False
        self.hooks, self.models = Hooks(framework, self._stop, self._unwatched), Models(framework)
        self.candidates: Dict[int, Candidate] = {}

    def start(self) -> None:
        """A class is watched from its first instance on, by when its decorators and patches have been applied."""

        def noting(original: Any) -> Any:
            def make(model: Any, *args: Any, **kwargs: Any) -> None:
                self._note(model)
                original(model, *args, **kwargs) if original else vars(model).update(*args)

            return functools.wraps(original)(make) if original else make

        self._is_on = True
        for name in ("__init__", "__setstate__"):
            self.hooks.replace(self._framework.base, name, noting)
        self._framework.watch(self.hooks)

    def finish(self) -> None:
        self._is_on = False
        self._swap(wrap=False)
        self.hooks.close()

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        was_on, self._is_on = self._is_on, False
        self._swap(wrap=False)
        try:
            yield
        finally:
            self._is_on = was_on
            self._swap(wrap=was_on)

    def _swap(self, wrap: bool) -> None:
        for (kind, name), (function, wrapper) in self._wrappers.items():
            if vars(kind).get(name) is (function if wrap else wrapper):
                setattr(kind, name, wrapper if wrap else function)

    def _note(self, model: Any) -> None:
        self.models.add(model)
        for kind in set(type(model).__mro__) - self._classes:
            self._classes.add(kind)
            for name in (name for name in self._methods if inspect.isfunction(vars(kind).get(name))):
                self._wrappers[kind, name] = vars(kind)[name], self._wrapper(kind, name, vars(kind)[name])
                if self._is_on:
                    setattr(kind, name, self._wrappers[kind, name][1])

    def _wrapper(self, kind: type, method: str, function: Callable[..., Any]) -> Callable[..., Any]:
        entry = None if kind is self._framework.base else function  # an exporter may patch the base class

        @functools.wraps(function)
        def watched(*everything: Any, **kwargs: Any) -> Any:
            model, args = everything[0], everything[1:]
            if not (self._is_on and isinstance(model, self._framework.base)) or self._is_inside("recorded"):
                return function(*everything, **kwargs)
            is_wanted = self._is_wanted(model, method)
            is_outermost = method in _ENTRIES and not self._is_inside("outermost")
            if not (is_wanted or is_outermost) or not self._counts(model, (args, kwargs)):
                return function(*everything, **kwargs)
            candidate = self._candidate(model)
            with self._within("recorded" if is_wanted or not self._wanted else "outermost"):
                is_kept = (is_wanted or not self._wanted) and len(candidate.calls) < self._most
                with self._unwatched() if is_kept else contextlib.ExitStack():
                    call = Call(self._framework, model, method, entry, args, kwargs) if is_kept else None
                result = function(*everything, **kwargs)
            candidate.count += 1
            if call:
                call.finish(result)
                candidate.calls.append(call)
                if len(candidate.calls) == self._most and (is_wanted or self._framework.weights(model)):
                    self._stop("calls")
            return result

        return watched

    def _is_wanted(self, model: Any, method: str) -> bool:
        if self._wanted and id(model) not in self._matches:  # the model is kept, so that its id stays its own
            self._matches[id(model)] = model, self.models.method_named(self._wanted, model)
        named = self._matches[id(model)][1] if self._wanted else None
        return named is not None and method in ([named] if named else _ENTRIES)

    def _counts(self, model: Any, arguments: Any) -> bool:
        """A model that takes text or file names is looked into, for the one that it hands arrays to."""
        if self._program.is_over.is_set():
            self._stop("calls")
        if os.getpid() != self._process or self._framework.is_wrapper(model):
            return False
        has_room = id(model) in self.candidates or len(self.candidates) < _MOST_WITHOUT_WEIGHTS
        return bool(
            (has_room or self._wanted or self._framework.weights(model)) and arrays_in(arguments, self._framework)
        )

    def _candidate(self, model: Any) -> Candidate:
        if id(model) not in self.candidates:
            self.candidates[id(model)] = Candidate(model)
            self.candidates[id(model)].callers = list(self._calling_methods(model))
        return self.candidates[id(model)]

    def _calling_methods(self, model: Any) -> Iterator[Tuple[Any, str]]:
        frame: Any = sys._getframe()
        while frame:
            code = frame.f_code
            given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
            is_method = given and isinstance(given[0], self._framework.base) and hasattr(type(given[0]), code.co_name)
            is_other = is_method and given[0] is not model and code.co_name not in _ENTRIES
            if is_other and not hasattr(self._framework.base, code.co_name) and arrays_in(given[1:], self._framework):
                yield given[0], code.co_name
            frame = frame.f_back

    def _is_inside(self, kind: str) -> bool:
        return bool(getattr(self._inside, kind, False))

    @contextlib.contextmanager
    def _within(self, kind: str) -> Iterator[None]:
        setattr(self._inside, kind, True)
        try:
            yield
        finally:
            setattr(self._inside, kind, False)

    def _stop(self, reason: str) -> None:
        if os.getpid() != self._process:  # a fork of the script cannot report, and must not train either
            os._exit(1)
        self._program.stop(reason)
