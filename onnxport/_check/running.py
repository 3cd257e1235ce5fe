"""Running a model in ONNX Runtime at several sizes, and telling its faults from those of the made-up input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.problems import MEMORY_ADVICE, InvalidError, UsageError, listing
from onnxport._base.specs import dynamic_axes, example_sizes, show_shape
from onnxport._check.findings import Findings, Place
from onnxport._check.input_needs import Influence, channel_sizes, likely_sizes
from onnxport._check.nodes import Visit
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import input_specs, output_specs
from onnxport._inputs.made_up import Style, made_up_value
from onnxport._inputs.sizes import batch_axes
from onnxport._runtime.ort import OrtError, Session

_Sizes = Mapping[str, int]
_FAILING_NODE = re.compile(r"Non-zero status code returned while running (\w+) node\. Name:'(.*?)' Status Message: ")
_USUAL_SIZES = (32, 224, 256)


@dataclass(frozen=True)
class _Attempt:
    sizes: _Sizes
    shapes: Mapping[str, tuple[int, ...]]
    """The shapes of the outputs that are tensors."""
    nan: Sequence[str] = ()
    error: str | None = None
    out_of_memory: bool = False


class Trials:
    """Runs of one model at several input sizes.

    All batch axes change size together, and so do all other axes, since models often give one axis several names.
    """

    def __init__(
        self, model: onnx.ModelProto, session: Session, visits: Sequence[Visit], dims: _Sizes, findings: Findings
    ) -> None:
        self._model, self._session, self._visits, self._findings = model, session, visits, findings
        specs = input_specs(model)
        names = {spec.name for spec in specs}
        self._inputs = {info.name: info.type for info in model.graph.input if info.name in names}
        channels = channel_sizes(specs, visits)
        self._batch = batch_axes(specs)
        axes = dynamic_axes(specs)
        self._others = [axis for axis in axes if axis not in self._batch and axis not in channels]
        chosen = {**dict.fromkeys(self._batch, 2), **channels, **read_metadata(model).sizes, **dims}
        sizes = example_sizes(specs, chosen)
        self._start = {axis: sizes[axis] for axis in axes}
        self._hints = likely_sizes(model, visits)
        self._influence = Influence(model, visits)
        self._attempts: dict[tuple[int, ...], _Attempt] = {}

    @property
    def successes(self) -> list[_Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.error is None]

    def run(self) -> None:
        try:
            working = self._find_working_sizes()
            if working is None:
                self._never_ran(self._try(self._start))
                return
            self._vary_batch(working)
            self._vary_others(working)
        except (InvalidError, UsageError) as error:  # no input could be made up
            self._findings.warn("not_run", f"the model loads, but it was not run: {error.cause}.")
        self._check_outputs()

    def _try(self, sizes: _Sizes) -> _Attempt:
        key = tuple(sizes[axis] for axis in self._start)
        if key not in self._attempts:
            attempt = self._attempt(sizes, whole_number=1)
            if re.search("(?i)out of (data )?(bounds|range)", attempt.error or ""):  # index 1 misses a one-row table
                attempt = self._attempt(sizes, whole_number=0)
            self._attempts[key] = attempt
        return self._attempts[key]

    def _attempt(self, sizes: _Sizes, whole_number: int) -> _Attempt:
        """Floats are positive, which suits logarithms and scales."""
        style = Style(["unit"], integer=whole_number)
        try:
            feed = {
                name: made_up_value(name, kind, sizes, np.random.default_rng(0), style)
                for name, kind in self._inputs.items()
            }
            outputs = self._session.run(feed)
        except InvalidError:
            if not self._attempts:
                raise
            return _Attempt(sizes, {}, error="the input would be too large")
        except OrtError as error:
            if "No corresponding Numpy type" in str(error):  # it ran, but NumPy cannot hold an output
                return _Attempt(sizes, {})
            return _Attempt(sizes, {}, error=str(error), out_of_memory=error.out_of_memory)
        arrays = {name: array for name, array in outputs.items() if isinstance(array, np.ndarray)}
        nan = [name for name, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()]
        return _Attempt(sizes, {name: array.shape for name, array in arrays.items()}, nan)

    def _first_working(self, candidates: Iterable[_Sizes]) -> _Sizes | None:
        return next((sizes for sizes in candidates if self._try(sizes).error is None), None)

    def _find_working_sizes(self) -> _Sizes | None:
        start = self._start
        candidates = [start, *(_with(start, self._batch, size) for size in (1, 3, 4, *self._hints))]
        single = _with(start, self._batch, 1)
        candidates += [_with(single, self._others, size) for size in (*self._hints, *_USUAL_SIZES)]
        candidates += [_with(start, self._others, size) for size in (*self._hints, *_USUAL_SIZES)]
        return self._first_working(candidates)

    def _vary_batch(self, working: _Sizes) -> None:
        if not self._batch:
            return
        size = working[self._batch[0]]
        attempts = [self._try(_with(working, self._batch, other)) for other in (2, 3, 1) if other != size]
        failures = [attempt for attempt in attempts if attempt.error]
        if not failures or self._lacked_memory(failures[0]):
            return
        others = [_with(working, self._batch, other) for other in (1, 2, 3, size * 2) if other != size]
        if self._first_working(others):
            self._some_sizes_fail(failures[0], self._batch)
            return
        place, cause = self._blame(failures[0])
        text = (
            f"the batch size {size} is baked in, though the axis {_names(self._batch)} is declared dynamic. At"
            f" {failures[0].sizes[self._batch[0]]} it fails ({cause}). Export with an example batch of 2 and a"
            " dynamic batch axis, or declare the axis fixed."
        )
        self._findings.fault("baked_batch", text, place)

    def _vary_others(self, working: _Sizes) -> None:
        if not self._others:
            return
        grown = {**working, **{axis: working[axis] + min(working[axis], 32) for axis in self._others}}
        doubled = {**working, **{axis: working[axis] * 2 for axis in self._others}}
        if self._first_working([grown, doubled]) or self._lacked_memory(self._try(grown)):
            return
        place, cause = self._blame(self._try(grown))
        text = (
            f"the model ran at {_shown(working, self._others)} but fails at {_shown(grown, self._others)} ({cause})."
            " If it should take other sizes, that size is baked in: export it again."
        )
        self._findings.warn("baked_size", text, place)

    def _lacked_memory(self, failure: _Attempt) -> bool:
        """If the machine caused the failure, say so. It is a fault only if no made-up size can be the cause."""
        if failure.out_of_memory:
            at = f" at {_shown(failure.sizes, self._start)}" if self._start else ""
            text = f"the machine ran out of memory while it ran the model{at}, so that was not checked. {MEMORY_ADVICE}"
            is_fault = not self.successes and not self._others and not self._influence.on_shapes
            (self._findings.fault if is_fault else self._findings.warn)("out_of_memory", text)
        return failure.out_of_memory

    def _some_sizes_fail(self, failure: _Attempt, axes: Sequence[str]) -> None:
        place, cause = self._blame(failure)
        text = f"the model runs at some sizes, but fails at {_shown(failure.sizes, axes)} ({cause}). Avoid that size."
        self._findings.warn("size_not_accepted", text, place)

    def _never_ran(self, failure: _Attempt) -> None:
        if self._lacked_memory(failure):
            return
        place, cause = self._blame(failure)
        if place and not self._others and not self._influence.could_fail(place.op):
            sizes = " at every batch size tried," if self._batch else ""
            text = f"it fails{sizes} whatever the input's values ({cause}). Export the model again."
            self._findings.fault("run_failed", text, place)
            return
        at = f" at {_shown(failure.sizes, self._start)}" if self._start else ""
        text = (
            f"the model loads, but fails on made-up input{at} ({cause}). That may be the input's fault: try"
            f" {'--dim NAME=N, or ' if self._others else ''}`onnxport run --data` with real input."
        )
        self._findings.warn("made_up_input_failed", text, place)

    def _blame(self, failure: _Attempt) -> tuple[Place | None, str]:
        """The innermost failing node, and the cause without it."""
        error = str(failure.error)
        matches = list(_FAILING_NODE.finditer(error))
        if not matches:
            return None, error[:400]
        op, name = matches[-1].groups()
        alike = [visit.place for visit in self._visits if visit.node.op_type == op and visit.node.name == name]
        cause = re.sub(r"^.* was false\. (?=.)|^\[with .*?\] ", "", error[matches[-1].end() :])
        return alike[0] if len(alike) == 1 else Place(op, name or "?"), cause[:400].rstrip(".")

    def _check_outputs(self) -> None:
        for spec in output_specs(self._model):
            name, declared = str(spec.name), spec.shape
            runs = [attempt for attempt in self.successes if name in attempt.shapes]
            if declared is None or not runs:
                continue
            wrong = next((run for run in runs if not self._fits(declared, run.shapes[name], run.sizes)), None)
            if wrong is None:
                continue
            text = f"the output {name!r} is declared {show_shape(declared)}, but is {show_shape(wrong.shapes[name])}"
            text += f" at {_shown(wrong.sizes, self._start)}" if self._start else ""
            if self._folds_batch(name, runs):
                advice = "the batch size is baked in, and the samples run together. Export with an example batch of 2."
                self._findings.fault("baked_batch", f"{text}: {advice}")
            elif not self._influence.on_shapes:
                advice = "Either the declaration is wrong, or a size was baked in at export."
                self._findings.warn("wrong_output_shape", f"{text}. {advice}")
        nan = dict.fromkeys(name for attempt in self.successes for name in attempt.nan)
        if nan and not self._findings.has("nan_weights", "infinite_weights"):
            text = f"the output {listing(map(repr, nan))} holds NaN for made-up input. Try `onnxport run --data`."
            self._findings.warn("nan_output", text)

    def _fits(self, declared: Sequence[int | str], shape: Sequence[int], sizes: _Sizes) -> bool:
        """Among named axes only the batch is compared, since exporters reuse a name like `height` after a resize."""
        expected = [sizes[str(dim)] if dim in self._batch else dim for dim in declared]
        if len(expected) != len(shape):
            return False
        return all(isinstance(dim, str) or dim == size for dim, size in zip(expected, shape, strict=True))

    def _folds_batch(self, name: str, runs: Sequence[_Attempt]) -> bool:
        """Whether the output grows with the batch, though none of its axes is the batch and the first stays put."""
        if not self._batch:
            return False
        alike = [run for run in runs if all(run.sizes[axis] == runs[0].sizes[axis] for axis in self._others)]
        shapes = {run.sizes[self._batch[0]]: run.shapes[name] for run in alike}
        grows = len(shapes) > 1 and len({np.prod(shape) / batch for batch, shape in shapes.items()}) == 1
        has_batch = all(batch in shape for batch, shape in shapes.items())
        return grows and not has_batch and len({shape[:1] for shape in shapes.values()}) == 1


def _with(sizes: _Sizes, axes: Iterable[str], size: int) -> _Sizes:
    return {**sizes, **dict.fromkeys(axes, size)}


def _names(axes: Iterable[str]) -> str:
    return listing((repr(axis.removeprefix("?")) for axis in axes), 3)


def _shown(sizes: _Sizes, axes: Iterable[str]) -> str:
    return listing((f"{axis.removeprefix('?')}={sizes[axis]}" for axis in axes), 4)
