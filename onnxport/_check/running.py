"""Choosing the sizes at which a model is run, and telling its faults from those of the made-up input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from onnxport._base.problems import MEMORY_ADVICE, InvalidError, UsageError
from onnxport._base.specs import show_shape
from onnxport._check.attempts import Attempt, Attempts, Sizes, doubled, names_of, resized, shown
from onnxport._check.blame import Failure, fixed_count, is_valid, misfit, shapes_of
from onnxport._check.findings import Findings
from onnxport._check.input_needs import Influence, likely_sizes
from onnxport._check.nodes import Visit
from onnxport._check.outputs import REPIN, check_outputs
from onnxport._formats.onnx_file import OnnxFile
from onnxport._runtime.ort import Session

_USUAL_SIZES = (32, 224, 256, 360)
"""Between them, they are multiples of every number up to 10."""
_LONG = 1024
"""For a window of sound."""
_MOST_DOUBLINGS = 8


class Trials:
    """Runs of one model at several input sizes.

    All batch axes change size together, and so do all other axes, since models often give one axis several names.
    """

    def __init__(
        self, file: OnnxFile, session: Session, visits: Sequence[Visit], dims: Sizes, findings: Findings
    ) -> None:
        self._model, self._visits, self._findings = file.model, visits, findings
        self.tried = Attempts(file, session, visits, dims)
        self._hints = likely_sizes(file.model, visits)
        self._influence = Influence(file.model, visits)

    def run(self) -> None:
        try:
            working = self._find_working_sizes()
            if working is None:
                self._never_ran()
                return
            working = self._vary_batch(working)
            self._vary_others(working)
        except (InvalidError, UsageError) as error:  # no input could be made up
            self._findings.warn("not_run", f"the model loads, but it was not run: {error.cause}.")
        check_outputs(
            self._model, self.tried, self._visits, self._findings, is_shaped_by_values=self._influence.on_shapes
        )

    def _find_working_sizes(self) -> Sizes | None:
        start, single = self.tried.start, resized(self.tried.start, self.tried.batch, 1)
        candidates = [
            start,
            single,
            *(resized(single, self.tried.others, size) for size in (*self._hints, *_USUAL_SIZES)),
        ]
        candidates += [resized(start, self.tried.batch, size) for size in (3, 4, *self._hints)]
        candidates += [resized(start, self.tried.others, size) for size in (*self._hints, *_USUAL_SIZES)]
        candidates += [resized(sizes, self.tried.state_axes, 2) for sizes in candidates]
        candidates.append(resized(single, self.tried.others, _LONG))
        return self.tried.first_working(chain(candidates, self._until_filled(candidates[-1])))

    def _until_filled(self, sizes: Sizes) -> Iterator[Sizes]:
        """Larger sizes, for as long as a Reshape fails for want of elements. The model may cut its input short."""
        for _ in range(_MOST_DOUBLINGS if self.tried.others else 0):
            node = self.tried.given(self.tried.located(self.tried.at(sizes)), sizes)
            if node is None or fixed_count(node) is None or min(misfit(node).values(), default=1) >= 1:
                return
            sizes = doubled(sizes, self.tried.others)
            yield sizes

    def _vary_batch(self, working: Sizes) -> Sizes:
        """Returns sizes that work, in which all that turned out to be batch axes have one size."""
        if not self.tried.batch:
            return working
        size = working[self.tried.batch[0]]
        attempts = [self.tried.at(resized(working, self.tried.batch, other)) for other in (2, 3, 1) if other != size]
        failures = [attempt for attempt in attempts if attempt.error]
        if not failures or self._lacked_memory(failures[0]):
            return working
        if joined := self._join_batch(working):
            return self._vary_batch(joined)
        others = [resized(working, self.tried.batch, other) for other in (1, 2, 3, size * 2) if other != size]
        if self.tried.first_working(others):
            self._some_sizes_fail(failures[0], self.tried.batch)
            return working
        failure = self.tried.located(failures[0])
        text = (
            f"the batch size {size} is baked in, though the axis {names_of(self.tried.batch)} is declared dynamic. At"
            f" {failures[0].sizes[self.tried.batch[0]]} it fails ({failure.cause}). Export with an example batch of 2"
            " and a dynamic batch axis, or declare the axis fixed."
        )
        self._findings.fault("baked_batch", text, failure.place)
        return working

    def _join_batch(self, working: Sizes) -> Sizes | None:
        """A recurrent state may have the batch under another name, or none. Its axis is then a batch axis too."""
        batch, others = self.tried.batch, self.tried.others
        twins = [axis for axis in others if working[axis] == working[batch[0]]]
        states = [axis for axis in self.tried.state_axes if axis in others]
        for axes in filter(None, (*zip(twins), *zip(states), twins, states)):
            sizes = [resized(working, [*batch, *axes], size) for size in (2, 3)]
            if not any(self.tried.at(each).error for each in sizes):
                self.tried.batch, self.tried.others = [*batch, *axes], [axis for axis in others if axis not in axes]
                return sizes[0]
        return None

    def _vary_others(self, working: Sizes) -> None:
        if not self.tried.others:
            return
        grown = {**working, **{axis: working[axis] + min(working[axis], 32) for axis in self.tried.others}}
        if self.tried.first_working([grown, doubled(working, self.tried.others)]) or self._lacked_memory(
            self.tried.at(grown)
        ):
            return
        shrunk = {**working, **{axis: max(3 * working[axis] // 4, 1) for axis in self.tried.others}}
        raised = {**working, **{axis: 5 * working[axis] // 4 for axis in self.tried.others}}
        if self.tried.first_working(sizes for sizes in (shrunk, raised) if sizes != working):  # a range of sizes
            self._some_sizes_fail(self.tried.at(grown), self.tried.others)
            return
        failure = self.tried.located(self.tried.at(grown))
        if not self._report_pinned(failure, self.tried.at(grown)):
            text = (
                f"the model ran at {shown(working, self.tried.others)} but fails at {shown(grown, self.tried.others)}"
                f" ({failure.cause}). If it should take other sizes, that size is baked in: export it again."
            )
            self._findings.warn("baked_size", text, failure.place)

    def _report_pinned(self, failure: Failure, attempt: Attempt) -> bool:
        """Report the axes that make a failing Reshape's input grow, though it always gives as many elements."""
        if failure.position < 0 or self._influence.decides_shape(failure.position):
            return False
        before = self.tried.given(failure, attempt.sizes)
        if before is None or (count := fixed_count(before)) is None:
            return False

        def changes(axes: Sequence[str]) -> tuple[bool, bool]:
            """Whether larger sizes change the input, and whether they change the count."""
            after = self.tried.given(failure, doubled(attempt.sizes, axes)) or before
            return shapes_of(after) != shapes_of(before), fixed_count(after) != count

        effects = {axis: changes([axis]) for axis in self.tried.start}
        if (False, True) in effects.values():  # the shape comes from another input, which must only agree
            return False
        pinned = [axis for axis, effect in effects.items() if effect == (True, False)]
        if not pinned and changes(self.tried.others) == (True, False):  # these axes can only change together
            pinned = self.tried.others
        if pinned:
            target = show_shape([int(size) for size in before.constant(1) or ()])
            text = f"its shape {target} fixes the size of {names_of(pinned)}, which the model declares dynamic. {REPIN}"
            code = "baked_batch" if set(pinned) <= set(self.tried.batch) else "baked_size"
            self._findings.fault(code, text, failure.place)
        return bool(pinned)

    def _lacked_memory(self, failure: Attempt) -> bool:
        """If the machine caused the failure, say so. It is a fault only if no made-up size can be the cause."""
        if failure.out_of_memory:
            at = f" at {shown(failure.sizes, self.tried.start)}" if self.tried.start else ""
            text = f"the machine ran out of memory while it ran the model{at}, so that was not checked. {MEMORY_ADVICE}"
            is_fault = not self.tried.successes and not self.tried.others and not self._influence.on_shapes
            (self._findings.fault if is_fault else self._findings.warn)("out_of_memory", text)
        return failure.out_of_memory

    def _some_sizes_fail(self, attempt: Attempt, axes: Sequence[str]) -> None:
        failure, at = self.tried.located(attempt), shown(attempt.sizes, axes)
        text = f"the model runs at some sizes, but fails at {at} ({failure.cause}). Avoid that size."
        self._findings.warn("size_not_accepted", text, failure.place)

    def _never_ran(self) -> None:
        """The node that the furthest attempts stop at is the likeliest to be at fault."""
        first = self.tried.at(self.tried.start)
        if self._lacked_memory(first):
            return
        failures = [(self.tried.located(attempt), attempt) for attempt in self.tried.all]
        failure, attempt = max(failures, key=lambda pair: pair[0].position)
        alike = [(other, its) for other, its in failures if other.place == failure.place]
        if self.tried.others and self._report_pinned(failure, attempt):
            return
        is_certain = failure.place and not self._influence.could_fail(failure.position)
        if is_certain and (self._fails_at_any_size(alike) or self._misfits_at_any_size(failure, alike[-1][1].sizes)):
            sizes = " at every size tried," if self.tried.start else ""
            text = (
                f"it fails{sizes} whatever the input's values ({failure.cause}). Change it, or export the model again."
            )
            self._findings.fault("run_failed", text, failure.place)
            return
        at = f" at {shown(attempt.sizes, self.tried.start)}" if self.tried.start else ""
        text = (
            f"the model loads, but fails on made-up input{at} ({failure.cause}). That may be the input's fault: try"
            f" {'--dim NAME=N, or ' if self.tried.others else ''}`onnxport run --data` with real input."
        )
        self._findings.warn("made_up_input_failed", text, failure.place)

    def _fails_at_any_size(self, alike: Sequence[tuple[Failure, Attempt]]) -> bool:
        """A size that was not tried may be the right one, unless the node's complaint has nothing to do with sizes.

        So it must complain in the same words each time, about inputs that are valid by the standard, or always alike.
        """
        if not self.tried.others:
            return True
        failure, smallest = min(alike, key=lambda pair: pair[1].sizes[self.tried.others[0]])
        largest = max((attempt.sizes for _, attempt in alike), key=lambda sizes: sizes[self.tried.others[0]])
        if (
            largest[self.tried.others[0]] == smallest.sizes[self.tried.others[0]]
            or len({x.cause for x, _ in alike}) > 1
        ):
            return False
        small, large = self.tried.given(failure, smallest.sizes), self.tried.given(failure, largest)
        return bool(small and large and (is_valid(large) or shapes_of(small) == shapes_of(large)))

    def _misfits_at_any_size(self, failure: Failure, sizes: Sizes) -> bool:
        """Whether the node's shapes are out of step by a proportion that no axis changes, as 10 is with 3 times 3."""
        before = self.tried.given(failure, sizes)
        if before is None or not misfit(before):
            return False
        groups = [self.tried.others, *zip(self.tried.start)]
        after = [self.tried.given(failure, doubled(sizes, axes)) for axes in groups]
        return after[0] is not None and all(misfit(node) == misfit(before) for node in after if node)
