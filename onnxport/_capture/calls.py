"""Turning a model's calls into the inputs, constants, carried state and samples of one ONNX file."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from onnxport._base.job import Job, Sample
from onnxport._base.problems import UsageError, counted, listing
from onnxport._base.specs import Array, Arrays
from onnxport._exporting.captured import Captured, SeenCall
from onnxport._verify.measure import relative_error
from onnxport._verify.reference import ReferenceFailed

_ROUNDING = 1e-3
_UNKNOWN = object()
T = TypeVar("T")


@dataclass
class _Call:
    index: int
    arrays: Arrays
    constants: dict[str, str]
    fed_back: Sequence[str]

    @property
    def form(self) -> dict[str, tuple[int, str]]:
        return {name: (array.ndim, array.dtype.name) for name, array in self.arrays.items()}


@dataclass
class Calls:
    """The calls that one file can make. `template` is the one that supplies the constants."""

    captured: Captured
    job: Job
    template: int = 0
    samples: list[Sample] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    """As in `Conversion`."""

    def settle(self, seen: Sequence[SeenCall]) -> None:
        calls = self._asked_for([_Call(index, **call) for index, call in enumerate(seen)])
        calls = [self._with_first_state(calls), *calls[1:]]
        richest = max(reversed(calls), key=lambda call: len(call.arrays))
        calls, others = ([call for call in calls if (call.form == richest.form) == same] for same in (True, False))
        if others:
            message = f"{counted(len(others), 'call')} had other arguments than the file takes: {_shown(others[0])}."
            self.job.warn("calls_left_out", f"{message} Choose among the calls with --calls or --call.")
        self.template = richest.index
        calls = self._with_numbers_as_inputs(calls)
        self.constants = calls[-1].constants | {key: repr(value) for key, value in self.job.call.items()}
        self.samples = [
            Sample(f"call {call.index + 1}", {n: call.arrays[n] for n in calls[-1].arrays}) for call in calls
        ]
        self._require_running(calls[-1])
        self._find_states(calls)

    def run(self, feed: Arrays, call: int | None = None) -> Arrays | None:
        try:
            return self.captured.run(self.template if call is None else call, feed, self.job)
        except ReferenceFailed:
            return None

    def _require_running(self, call: _Call) -> None:
        """In the script it ran with the script's own constants, device and kinds of array."""
        try:
            self.captured.run(self.template, call.arrays, self.job)
        except ReferenceFailed as error:
            message = f"the model fails with {_shown(call)} as tensors on the CPU, as an export needs them ({error})."
            advice = "Check --call." if self.job.call else "Choose a part of the model with --module."
            raise UsageError("source_fails", message, advice=advice, file=self.job.source) from None

    def _asked_for(self, calls: list[_Call]) -> list[_Call]:
        """`--call` keeps the calls that have its value. If none has, it replaces the script's."""
        for key, value in self.job.call.items():
            calls = [call for call in calls if _literal(call.constants.get(key, "")) == value] or calls
        return [
            replace(
                call, arrays=_without(call.arrays, self.job.call), constants=_without(call.constants, self.job.call)
            )
            for call in calls
        ]

    def _with_first_state(self, calls: Sequence[_Call]) -> _Call:
        """A script often starts with None for a state. Zeros may do the same, or an empty cache if it grows."""
        first, second, last = calls[0], calls[min(1, len(calls) - 1)], calls[-1]
        absent = [name for name in second.arrays if name not in first.arrays]
        if not absent or not set(absent) <= set(second.fed_back) & last.arrays.keys():
            return first
        zeros = {}
        for name in absent:
            sizes = zip(second.arrays[name].shape, last.arrays[name].shape, strict=False)
            zeros[name] = np.zeros([size * (size == later) for size, later in sizes], second.arrays[name].dtype)
        constants = {key: first.constants.get(key, text) for key, text in second.constants.items()}
        completed = replace(first, arrays=first.arrays | zeros, constants=constants)
        is_same = _are_same(self.run(completed.arrays, second.index), self.run(first.arrays, first.index))
        return completed if is_same else first

    def _with_numbers_as_inputs(self, calls: list[_Call]) -> list[_Call]:
        """A number that differs between the calls, such as a time step, is no constant."""
        keys = dict.fromkeys(key for call in calls for key in call.constants)
        for key in (key for key in keys if len({call.constants.get(key) for call in calls}) > 1):
            values = [_literal(call.constants.get(key, "")) for call in calls]
            if not all(type(value) in (int, float) for value in values):
                raise self._question(key, calls)
            numbers = np.array(values, np.int64 if all(type(value) is int for value in values) else np.float32)
            changed = [
                replace(
                    call, arrays=call.arrays | {key: numbers[index, ...]}, constants=_without(call.constants, [key])
                )
                for index, call in enumerate(calls)
            ]
            if not _are_same(*(self.run(call.arrays, call.index) for call in (changed[-1], calls[-1]))):
                raise self._question(
                    key, calls, " The model's code needs it as a plain number, so it cannot be an input."
                )
            message = f"the number {key} differs between the calls, so it is an input."
            self.job.warn("number_is_input", f"{message} To make it a constant, add --call {key}={values[-1]}.")
            calls = changed
        return calls

    def _question(self, key: str, calls: Sequence[_Call], reason: str = "") -> UsageError:
        texts = list(dict.fromkeys(call.constants.get(key, "") for call in calls))
        readings = {
            f"For {key}={text}": ["--call", f"{key}={text}"] for text in texts if _literal(text) is not _UNKNOWN
        }
        if _literal(texts[0]) is _UNKNOWN:
            count = next(call.index for call in calls if call.constants.get(key, "") != texts[0])
            readings[f"For the first {counted(count, 'call')}"] = ["--calls", str(count)]
        question = f"the calls differ in {key}, and a file holds one value of it.{reason}"
        return self.job.ask("calls_differ", question, readings)

    def _find_states(self, calls: Sequence[_Call]) -> None:
        carried = [name for name in calls[0].arrays if calls[1:] and all(name in call.fed_back for call in calls[1:])]
        results, others = (self.run(calls[0].arrays) or {}) if carried else {}, []
        for name in carried:
            start, following = calls[0].arrays[name], calls[1].arrays[name]
            output = next((output for output, array in results.items() if _is_same(array, following)), None)
            if output and start.shape == following.shape and not start.any():
                self.states[name] = output
            elif output:
                others.append(f"{output} as {name}" + ", which is empty at first" * (not start.size))
        if others:
            self.job.warn("state_carried", f"the script feeds results back into the next call: {'; '.join(others)}.")


def _without(table: Mapping[str, T], keys: Sequence[str] | Mapping[str, object]) -> dict[str, T]:
    return {name: item for name, item in table.items() if name not in keys and name.partition(".")[0] not in keys}


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _UNKNOWN


def _shown(call: _Call) -> str:
    return listing(f"{name} {list(array.shape)}" for name, array in call.arrays.items())


def _is_same(got: Array, want: Array) -> bool:
    return got.shape == want.shape and relative_error(got, want) <= _ROUNDING


def _are_same(got: Arrays | None, want: Arrays | None) -> bool:
    if got is None or want is None or got.keys() != want.keys():
        return False
    return all(_is_same(got[name], want[name]) for name in want)
