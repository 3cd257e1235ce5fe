"""One run of a script: which model it called, and whether that model gives the script's results again."""

import contextlib
import functools
import os
from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from ..failures import one_line
from ..guards import Guard
from .calls import Call
from .framework import Framework
from .program import Program
from .recorder import Candidate, Recorder

_ROUNDING = 1e-3
"""Of a result's largest value. The same kernels run again, but those of a GPU may add in another order."""


class Observation:
    """The `request` is `Script.request`, and the reply of `finish` is `Observed`."""

    def __init__(self, framework: Framework, request: Dict[str, Any]) -> None:
        self._framework, self._request = framework, request
        self._program = Program(request["words"], request["variables"])
        self._recorder = Recorder(framework, self._program, request["module"], request["calls"])
        self._error: Optional[str] = None
        self.model: Any = None
        self.calls: List[Call] = []

    def start(self) -> Callable[[], None]:
        """Returns the function that runs the script."""
        self._recorder.start()
        return self._program.run

    def wait(self) -> None:
        self._program.wait()

    def finish(self) -> Dict[str, Any]:
        """If the script has called one model, that is left as it was before the first of `calls`."""
        self._recorder.finish()
        self._guard = Guard(lambda _file: False, [os.getcwd()], (), True)  # our own runs must not write what it wrote
        every = [candidate for candidate in self._recorder.candidates.values() if candidate.count]
        chosen = [candidate for candidate in every if candidate.calls] if self._request["module"] else self._main(every)
        reply = {"ending": self._program.ending, **self._choices(chosen or self._main(every))}
        if len(chosen) == 1:
            self.model = chosen[0].model
            reply["model"] = self._examine(chosen[0].calls)
        return dict(reply, chosen=len(chosen))

    def _main(self, every: Sequence[Candidate]) -> List[Candidate]:
        """Transforms have no weights, and a constructor may call a part of its model to learn a size."""
        weighted = [candidate for candidate in every if self._framework.weights(candidate.model)] or list(every)
        inner = {id(part) for c in weighted for _, part in self._framework.parts(c.model) if part is not c.model}
        return [candidate for candidate in weighted if id(candidate.model) not in inner]

    def _choices(self, candidates: Sequence[Candidate]) -> Dict[str, Any]:
        framework, models = self._framework, self._recorder.models
        used = [candidate.model for candidate in self._recorder.candidates.values()]
        called = set(map(id, [*used, *(other for model in used for other in framework.earlier_forms(model))]))
        idle = [
            m for m in models.whole() if framework.weights(m) and not called & {id(p) for _, p in framework.parts(m)}
        ]
        methods = list({(id(owner), name): (owner, name) for c in candidates for owner, name in c.callers}.values())
        listed = [candidate.model for candidate in candidates] + [owner for owner, _ in methods] + idle
        names = iter(models.names(listed))
        return {
            "candidates": [
                {"name": next(names) + _method_of(c), "calls": c.count, "parameters": self._size(c.model)}
                for c in candidates
            ],
            "methods": ["{}.{}".format(next(names), method) for _, method in methods],
            "idle": [{"name": name, "calls": 0, "parameters": self._size(model)} for name, model in zip(names, idle)],
        }

    def _size(self, model: Any) -> int:
        return sum(int(np.prod(weight.shape)) for _, weight in self._framework.weights(model))

    def _examine(self, calls: List[Call]) -> Dict[str, Any]:
        self._prefer_source(calls)
        weights = self._framework.weights(self.model)
        self.calls = self._repeatable(calls)
        found = {
            "is_optimised": any(id(weight) in self._recorder.hooks.optimised for _, weight in weights),
            "is_training": calls[-1].moment.is_training,
            "calls": [self._described(call, before) for call, before in zip(self.calls, [None, *self.calls])],
            "error": self._error,
        }
        return dict(found, **self._untrained(), **self._mode()) if self.calls else found

    def _prefer_source(self, calls: List[Call]) -> None:
        """A compiled model is harder to export than the one that it was made from, which may give the same results."""
        compiled = self.model
        for source in self._framework.earlier_forms(compiled)[:1]:
            self.model = source
            moment = self._framework.moment(self.model)
            is_same = all(self._repeats(call) for call in calls)
            moment.restore()
            for call in calls if is_same else ():
                call.moment.restore = moment.restore
            if is_same:
                return
        self.model, self._error = compiled, None

    def _repeatable(self, calls: List[Call]) -> List[Call]:
        """The last calls that one state of the model repeats in turn. The script may have changed it before them."""
        start = 0
        while start < len(calls):
            calls[start].moment.restore()
            different = next((index for index in range(start, len(calls)) if not self._repeats(calls[index])), None)
            if different is None:
                calls[start].moment.restore()
                return calls[start:]
            start = max(different, start + 1)
        return []

    def _repeats(self, call: Call, context: Any = None) -> bool:
        try:
            with context or self._framework.as_it_ran(call.moment):
                return _are_close(call.again(self.model), call.results)
        except Exception as error:
            self._error = one_line(error)
            return False

    def _first_repeats(self, context: Any = None) -> bool:
        try:
            return self._repeats(self.calls[0], context)
        finally:
            self.calls[0].moment.restore()

    def _untrained(self) -> Dict[str, Any]:
        """The weights that are still as they were drawn. Those that the results do not depend on do not count."""
        framework, hooks, named = self._framework, self._recorder.hooks, self._framework.weights(self.model)
        prints = {name: hooks.fingerprint(weight.data) for name, weight in named}
        drawn = {name for name in prints if prints[name] in hooks.drawn and prints[name] not in hooks.loaded}
        doubtful = [(name, weight) for name, weight in named if name in drawn or framework.passed_over(weight)]
        if doubtful and len(doubtful) < len(named):
            with contextlib.ExitStack() as undo:
                for _, weight in doubtful:
                    undo.callback(functools.partial(setattr, weight, "data", weight.data))
                    weight.data = weight.data * 2 + 1
                doubtful = [] if self._first_repeats() else doubtful
        return {
            "untrained": [name for name, _ in doubtful],
            "is_seeded": all(hooks.drawn.get(prints[name], False) for name, _ in doubtful),
            "is_partly_loaded": any(fingerprint in hooks.loaded for fingerprint in prints.values()),
        }

    def _mode(self) -> Dict[str, Any]:
        """Whether evaluation mode changes the results, and whether only noise, such as dropout, may be the cause."""
        framework, moment = self._framework, self.calls[0].moment
        normalises = moment.is_training and framework.uses_batch_statistics(self.model)
        if normalises and self._request["batch_statistics"]:
            framework.keep_batch_statistics(self.model)
            self.calls[0].moment = framework.moment(self.model)
        if not moment.is_training:
            return {"mode": "same"}
        if self._first_repeats(framework.in_evaluation_mode(self.model, moment)):
            return {"mode": "same", "normalises": normalises}
        is_noisy = not self._first_repeats(framework.as_it_ran(moment, is_same_noise=False))
        return {"mode": "noisy" if is_noisy else "differs", "normalises": normalises}

    def written_state(self) -> List[str]:
        """The arrays that a call has changed in place, and that the next call was given."""
        to_numpy, pairs = self._framework.to_numpy, zip(self.calls, self.calls[1:])
        changed = ((name, values, after) for before, after in pairs for name, values in before.written.items())
        found = (
            n for n, values, after in changed if n in after.arrays and np.array_equal(to_numpy(after.arrays[n]), values)
        )
        return list(dict.fromkeys(found))

    def _described(self, call: Call, before: Optional[Call]) -> Dict[str, Any]:
        arrays = {name: self._framework.to_numpy(array) for name, array in call.arrays.items()}
        earlier = [*before.results, *before.written.values()] if before else []
        fed_back = [name for name, array in arrays.items() if any(np.array_equal(array, other) for other in earlier)]
        return {"arrays": arrays, "constants": call.constants, "fed_back": fed_back}


def _method_of(candidate: Candidate) -> str:
    method = candidate.calls[0].method if candidate.calls else "forward"
    return "" if method in ("forward", "__call__") else "." + method


def _are_close(got: Sequence[Any], want: Sequence[Any]) -> bool:
    if [array.shape for array in got] != [array.shape for array in want]:
        return False
    for ours, theirs in zip(got, want):
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
        if not (np.array_equal(ours, theirs) or np.allclose(ours, theirs, 0, _ROUNDING * scale, equal_nan=True)):
            return False
    return True
