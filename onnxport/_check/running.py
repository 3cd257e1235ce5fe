"""Running a model in ONNX Runtime at several sizes, and telling its faults from those of the made-up input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._base.problems import MEMORY_ADVICE, InvalidError, UsageError, listing
from onnxport._base.specs import Arrays, dynamic_axes, example_sizes, show_shape
from onnxport._check.blame import Blame, Failure, fixed_count, is_valid, shapes_of
from onnxport._check.findings import Findings
from onnxport._check.input_needs import Influence, channel_sizes, likely_sizes
from onnxport._check.nodes import Visit
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._inputs.made_up import Style, made_up_value
from onnxport._inputs.sizes import batch_axes
from onnxport._runtime.ort import OrtError, Session

_Sizes = Mapping[str, int]
_USUAL_SIZES = (32, 224, 256, 360)
"""Between them, they are multiples of every number up to 10."""
_TOO_LARGE = "the input would be too large"
_REPIN = "Export with a shape that is worked out from the input, or declare the size fixed."


@dataclass(frozen=True)
class _Attempt:
    sizes: _Sizes
    shapes: Mapping[str, tuple[int, ...]]
    """The shapes of the outputs that are tensors."""
    nan: Sequence[str] = ()
    error: str | None = None
    out_of_memory: bool = False
    whole_number: int = 1


class Trials:
    """Runs of one model at several input sizes.

    All batch axes change size together, and so do all other axes, since models often give one axis several names.
    """

    def __init__(
        self, file: OnnxFile, session: Session, visits: Sequence[Visit], dims: _Sizes, findings: Findings
    ) -> None:
        self._model, self._session, self._visits, self._findings = file.model, session, visits, findings
        model, self._blame = file.model, Blame(file, visits)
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
                self._never_ran()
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

    def _feed(self, sizes: _Sizes, whole_number: int) -> Arrays:
        """Floats are positive, which suits logarithms and scales."""
        style = Style(["unit"], integer=whole_number)
        return {
            name: made_up_value(name, kind, sizes, np.random.default_rng(0), style)
            for name, kind in self._inputs.items()
        }

    def _attempt(self, sizes: _Sizes, whole_number: int) -> _Attempt:
        try:
            outputs = self._session.run(self._feed(sizes, whole_number))
        except InvalidError:
            if not self._attempts:
                raise
            return _Attempt(sizes, {}, error=_TOO_LARGE)
        except OrtError as error:
            if "No corresponding Numpy type" in str(error):  # it ran, but NumPy cannot hold an output
                return _Attempt(sizes, {})
            return _Attempt(sizes, {}, error=str(error), out_of_memory=error.out_of_memory, whole_number=whole_number)
        arrays = {name: array for name, array in outputs.items() if isinstance(array, np.ndarray)}
        nan = [name for name, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()]
        return _Attempt(sizes, {name: array.shape for name, array in arrays.items()}, nan)

    def _first_working(self, candidates: Iterable[_Sizes]) -> _Sizes | None:
        return next((sizes for sizes in candidates if self._try(sizes).error is None), None)

    def _find_working_sizes(self) -> _Sizes | None:
        start, single = self._start, _with(self._start, self._batch, 1)
        candidates = [start, single, *(_with(single, self._others, size) for size in (*self._hints, *_USUAL_SIZES))]
        candidates += [_with(start, self._batch, size) for size in (3, 4, *self._hints)]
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
        twins = [
            [axis] for axis in self._others if working[axis] == size
        ]  # the batch under another name, as in a state
        if self._first_working(
            _with(working, [*self._batch, *axes], size + 1) for axes in [*twins, [axis for (axis,) in twins]]
        ):
            return
        failure = self._located(failures[0])
        text = (
            f"the batch size {size} is baked in, though the axis {_names(self._batch)} is declared dynamic. At"
            f" {failures[0].sizes[self._batch[0]]} it fails ({failure.cause}). Export with an example batch of 2 and a"
            " dynamic batch axis, or declare the axis fixed."
        )
        self._findings.fault("baked_batch", text, failure.place)

    def _vary_others(self, working: _Sizes) -> None:
        if not self._others:
            return
        grown = {**working, **{axis: working[axis] + min(working[axis], 32) for axis in self._others}}
        if self._first_working([grown, _doubled(working, self._others)]) or self._lacked_memory(self._try(grown)):
            return
        failure = self._located(self._try(grown))
        if not self._report_pinned(failure, self._try(grown)):
            text = (
                f"the model ran at {_shown(working, self._others)} but fails at {_shown(grown, self._others)}"
                f" ({failure.cause}). If it should take other sizes, that size is baked in: export it again."
            )
            self._findings.warn("baked_size", text, failure.place)

    def _report_pinned(self, failure: Failure, attempt: _Attempt) -> bool:
        """Report the axes that make a failing Reshape's input grow, though it always gives as many elements."""
        if failure.position < 0 or self._influence.decides_shape(failure.position):
            return False
        before = self._given(failure, attempt.sizes)
        if before is None or (count := fixed_count(before)) is None:
            return False

        def pins(axes: Sequence[str]) -> bool:
            after = self._given(failure, _doubled(attempt.sizes, axes))
            return after is not None and fixed_count(after) == count and shapes_of(after) != shapes_of(before)

        pinned = [axis for axis in self._start if pins([axis])] or (self._others if pins(self._others) else [])
        if pinned:
            target = show_shape([int(size) for size in before.constant(1) or ()])
            text = f"its shape {target} fixes the size of {_names(pinned)}, which the model declares dynamic. {_REPIN}"
            self._findings.fault(
                "baked_batch" if set(pinned) <= set(self._batch) else "baked_size", text, failure.place
            )
        return bool(pinned)

    def _lacked_memory(self, failure: _Attempt) -> bool:
        """If the machine caused the failure, say so. It is a fault only if no made-up size can be the cause."""
        if failure.out_of_memory:
            at = f" at {_shown(failure.sizes, self._start)}" if self._start else ""
            text = f"the machine ran out of memory while it ran the model{at}, so that was not checked. {MEMORY_ADVICE}"
            is_fault = not self.successes and not self._others and not self._influence.on_shapes
            (self._findings.fault if is_fault else self._findings.warn)("out_of_memory", text)
        return failure.out_of_memory

    def _some_sizes_fail(self, attempt: _Attempt, axes: Sequence[str]) -> None:
        failure, at = self._located(attempt), _shown(attempt.sizes, axes)
        text = f"the model runs at some sizes, but fails at {at} ({failure.cause}). Avoid that size."
        self._findings.warn("size_not_accepted", text, failure.place)

    def _never_ran(self) -> None:
        """The node that the furthest attempts stop at is the likeliest to be at fault."""
        first = self._try(self._start)
        if self._lacked_memory(first):
            return
        failures = [(self._located(attempt), attempt) for attempt in self._attempts.values()]
        failure, attempt = max(failures, key=lambda pair: pair[0].position)
        alike = [(other, its) for other, its in failures if other.place == failure.place]
        if self._others and self._report_pinned(failure, attempt):
            return
        if failure.place and not self._influence.could_fail(failure.position) and self._fails_at_any_size(alike):
            sizes = " at every size tried," if self._start else ""
            text = (
                f"it fails{sizes} whatever the input's values ({failure.cause}). Change it, or export the model again."
            )
            self._findings.fault("run_failed", text, failure.place)
            return
        at = f" at {_shown(attempt.sizes, self._start)}" if self._start else ""
        text = (
            f"the model loads, but fails on made-up input{at} ({failure.cause}). That may be the input's fault: try"
            f" {'--dim NAME=N, or ' if self._others else ''}`onnxport run --data` with real input."
        )
        self._findings.warn("made_up_input_failed", text, failure.place)

    def _fails_at_any_size(self, alike: Sequence[tuple[Failure, _Attempt]]) -> bool:
        """A size that was not tried may be the right one, unless the node's complaint has nothing to do with sizes.

        So it must complain in the same words each time, about inputs that are valid by the standard, or always alike.
        """
        if not self._others:
            return True
        failure, smallest = min(alike, key=lambda pair: pair[1].sizes[self._others[0]])
        largest = max((attempt.sizes for _, attempt in alike), key=lambda sizes: sizes[self._others[0]])
        if largest[self._others[0]] == smallest.sizes[self._others[0]] or len({x.cause for x, _ in alike}) > 1:
            return False
        small, large = self._given(failure, smallest.sizes), self._given(failure, largest)
        return bool(small and large and (is_valid(large) or shapes_of(small) == shapes_of(large)))

    def _located(self, attempt: _Attempt) -> Failure:
        if attempt.error == _TOO_LARGE or attempt.out_of_memory:
            return Failure(str(attempt.error))
        return self._blame.locate(self._feed(attempt.sizes, attempt.whole_number), str(attempt.error))

    def _given(self, failure: Failure, sizes: _Sizes) -> Visit | None:
        try:
            return self._blame.given(failure, self._feed(sizes, 0))
        except InvalidError:  # the input would be too large
            return None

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
            elif reshape := self._spills_into_batch(declared, name, runs):
                cause = f"its constant shape fixes the size of {_names(self._others)}, and the rest runs into the batch"
                self._findings.fault("baked_size", f"{cause}: {text}. {_REPIN}", reshape.place)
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

    def _spills_into_batch(self, declared: Sequence[int | str], name: str, runs: Sequence[_Attempt]) -> Visit | None:
        """The last Reshape to `[-1, constants]`, if the output has the batch first at some sizes and not at others."""
        if not declared or declared[0] not in self._batch or self._influence.on_shapes:
            return None
        shares: dict[tuple[int, ...], set[bool]] = {}
        for run in runs:
            others = tuple(run.sizes[axis] for axis in self._others)
            shares.setdefault(others, set()).add(run.shapes[name][:1] == (run.sizes[str(declared[0])],))
        if {True} not in shares.values() or {False} not in shares.values():
            return None
        reshapes = [x for x in self._visits if x.node.op_type == "Reshape" and (x.constant(1) or [0])[0] == -1]
        return reshapes[-1] if reshapes else None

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


def _doubled(sizes: _Sizes, axes: Iterable[str]) -> _Sizes:
    return {**sizes, **{axis: 2 * sizes[axis] for axis in axes}}


def _names(axes: Iterable[str]) -> str:
    return listing((repr(axis.removeprefix("?")) for axis in axes), 3)


def _shown(sizes: _Sizes, axes: Iterable[str]) -> str:
    return listing((f"{axis.removeprefix('?')}={sizes[axis]}" for axis in axes), 4)
