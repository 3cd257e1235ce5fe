"""Finding the sizes of the inputs at which a model's Python code takes another branch than the exported one.

An exported graph holds only the branch that the example took. So the methods through which Python reads a size are
watched while the model runs, and each reading is noted with its line. What a reading shows depends on what a size is:

- Under `torch.export`, and on fake tensors, it is a symbol. The reading is an exact formula of the dynamic axes.
- In a trace it is a tensor, and the reading has only the example's values. This serves where fake tensors cannot go,
  as past a call of NumPy, and where a run on them costs too much.

Each route to ONNX has one entry point: `in_program`, `in_trace` and `in_task_trace`.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from onnxport._base.conditions import Expression, SizeCondition
from onnxport._inputs.sizes import resized, shapes_at, sizes_in
from onnxport.graph import Arrays
from onnxport.plugin import MismatchError
from onnxport_pytorch.tracing.captured import LARGEST_PLAUSIBLE, assumed_sizes
from onnxport_pytorch.tracing.faults import (
    Freezing,
    Line,
    calling_lines,
    frozen_axis,
    is_branch,
    is_users,
    only_checks,
    show_line,
    users_line,
)
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.readings import Reading, watching_methods
from onnxport_pytorch.tracing.symbolic_sizes import Formula, equal, expression_of, run_on_symbols

_LEAST_THRESHOLD = 3
"""Smaller sizes are always verified."""
_MOST_RUNS, _MOST_ELEMENTS = 8, 1 << 25
"""The limits of the search for branches inside branches: its runs on symbols, and the size of their inputs."""
_ORDERINGS = ("gt", "ge", "lt", "le")
_COMPARISONS = (*_ORDERINGS, "eq", "ne")
_Note = tuple[Formula, float, Line]
"""A formula of sizes, its value for the example, and where it was read."""


class Branches(NamedTuple):
    doubtful_sizes: Mapping[str, Sequence[int]]
    """For each axis, the sizes at which the export may not hold, and should be verified."""
    conditions: Sequence[SizeCondition]
    """What must hold for the code to take the exported branches."""


class SymbolicReadings:
    """The formulas of sizes that the model's code turns into a plain truth or number, each with that answer."""

    def __init__(self, flat: FlatIO, feed: Arrays) -> None:
        self._flat, self._feed = flat, feed
        self.sizes = sizes_in(feed, flat.signature.specs)
        self._axes: dict[str, str] = {}
        self._noted: list[_Note] = []
        self._rounded: list[_Note] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            self._flat.register_forward_pre_hook(self._name_symbols),
            watching_methods(torch.SymBool, ["__bool__"], self._note),
            watching_methods(torch.SymInt, ["__int__", "__index__"], self._note),
            watching_methods(torch.SymFloat, ["__int__", "__float__"], self._note),
            watching_methods(torch.Tensor, ["split", "unbind"], self._note_pieces),
        ):
            yield

    def _name_symbols(self, _module: object, tensors: tuple[torch.Tensor, ...]) -> None:
        for axes, tensor in zip(self._flat.signature.axis_positions, tensors, strict=True):
            for position, axis in axes.items():
                if isinstance(size := tensor.shape[position], torch.SymInt):
                    self._axes.setdefault(str(size.node.expr), axis)

    def _note(self, reading: Reading) -> object:
        formula = reading.operands[0].node.expr  # the reading may replace its symbols by numbers
        answer = reading.run()
        if is_users(reading.line[0]):
            self._noted.append((formula, float(answer), reading.line))
        return answer

    def _note_pieces(self, reading: Reading) -> object:
        """The number of pieces of a split is frozen, since they become a Python tuple."""
        counting: Callable[..., object] = _count_of_pieces if reading.method == "split" else _count_of_rows
        count = counting(*reading.operands, **reading.run.keywords)
        formula, pieces = count.node.expr if isinstance(count, torch.SymInt) else None, reading.run()
        if formula is not None and (line := users_line(calling_lines())):
            self._noted.append((formula, float(len(pieces)), line))
        return pieces

    @property
    def files_with_numbers(self) -> set[str]:
        """Those whose code makes a plain number of a size."""
        return {line[0] for formula, _, line in self._noted if _is_plain_number(formula) and formula.free_symbols}

    def why_frozen(self, dims: Sequence[str]) -> MismatchError:
        """The error for axes that have only the example's size left. It names the line that read the first."""
        causes: list[tuple[str, Line, bool]] = []
        for formula, answer, line in self._noted:
            is_equal = bool(answer) == (type(formula).__name__ == "Equality")
            is_number = _is_plain_number(formula)
            if is_number or (is_equal and type(formula).__name__ in ("Equality", "Unequality")):
                named = (self._axes.get(str(symbol), "") for symbol in formula.free_symbols)
                causes += [(dim, line, is_number) for dim in named if dim in dims]
        numbers = [(dim, line) for dim, line, is_number in causes if is_number]
        freezing = Freezing(self.files_with_numbers, any(not n and is_branch(line) for _, line, n in causes))
        for dim, line in numbers[:1]:
            return frozen_axis(dim, f"the code at {show_line(line)} makes a plain number of its size", freezing)
        for dim, line, _ in causes[-1:]:
            return frozen_axis(dim, f"the code at {show_line(line)} relies on its being one particular size", freezing)
        return frozen_axis(dims[0], "the model's layers take only one size, or its code makes a plain number of it")

    def read_on_symbols(self, files: Collection[str]) -> None:
        with (
            self.watching(),
            watching_methods(torch, ["sym_int"], self._note_rounding),
            watching_methods(torch.SymFloat, ["__ceil__", "__floor__", "__round__"], self._note_rounding),
        ):
            run_on_symbols(self._flat, self._feed, files)

    def _note_rounding(self, reading: Reading) -> object:
        if isinstance(result := reading.run(), torch.SymInt) and isinstance(value := result.node.hint, int):
            self._rounded.append((result.node.expr, float(value), reading.line))
        return result

    def steady_numbers(self) -> list[SizeCondition]:
        """That each rounded number keeps its value, for those that do so over a range, like `ceil(length / 128)`.

        A trace makes such a number a constant, and verification at sizes near the example's does not show it.
        """
        found = (condition for _, condition in self._branches(self._rounded))
        return [condition for condition in found if not any(condition.freezes(a, self.sizes) for a in self.sizes)]

    def conditions(self) -> list[SizeCondition]:
        """Those that were read, and those behind the branches that verification will take the other way.

        That the two sides of `if n % 2` agree at the nearest odd size says nothing of an `if n > 100` inside it. So the
        model runs on symbols at each such size, to find the readings that were not reached before.
        """
        readings, files = list(self._branches(self._noted)), {file for _, _, (file, _) in self._noted}
        found, known = [condition for _, condition in readings], {question for question, _ in readings}
        tried: set[tuple[str, int]] = set()
        for condition in found:  # the list grows, since those readings may hide others
            for axis, size in self._other_sides(condition):
                if (axis, size) in tried or len(tried) == _MOST_RUNS:
                    continue
                tried.add((axis, size))
                shapes = shapes_at(self._flat.signature.specs, self.sizes | {axis: size})
                behind = SymbolicReadings(self._flat, resized(self._feed, shapes))
                behind.read_on_symbols(files)
                new = {question: inner for question, inner in behind._branches(behind._noted) if question not in known}
                found += filter(None, (condition.or_else(inner, self.sizes, behind.sizes) for inner in new.values()))
                known |= new.keys()
        return found

    def _other_sides(self, condition: SizeCondition) -> Iterator[tuple[str, int]]:
        """PyTorch has no symbol for a size of 1. The file fails past a bound, and at a size too large to verify."""
        most_growth = max(2, _MOST_ELEMENTS / max(1, sum(array.size for array in self._feed.values())))
        for axis, example in () if condition.is_bound(self.sizes) else self.sizes.items():
            yield from ((axis, n) for n in condition.crossings(axis, self.sizes) if 1 < n <= example * most_growth)

    def _branches(self, notes: Sequence[_Note]) -> Iterator[tuple[Expression, SizeCondition]]:
        """Each formula that can change the result, with the condition that it gives the same answer again."""
        for formula, answer, line in dict.fromkeys(notes):
            if formula.free_symbols and is_branch(line):
                with suppress(LookupError):  # it is about values, or has a function that sizes seldom go through
                    question = expression_of(formula, self._axes)
                    yield question, SizeCondition(equal(question, answer), show_line(line))


def _is_plain_number(formula: Formula) -> bool:
    return not (formula.is_Boolean or formula.is_Relational)


def _count_of_rows(tensor: torch.Tensor, dim: int = 0) -> int | torch.SymInt | None:
    return tensor.shape[dim]


def _count_of_pieces(tensor: torch.Tensor, split_size: object, dim: int = 0) -> int | torch.SymInt | None:
    return (tensor.shape[dim] + split_size - 1) // split_size if isinstance(split_size, int) else None


@dataclass
class TracedReadings:
    """What the model's code made of traced tensors while it was exported. Some of them are sizes."""

    flat: FlatIO
    feed: Arrays
    frozen: dict[Line, str] = field(default_factory=dict)
    """The tracer's warning for each line at which Python made a truth or a number of one, other than in a check."""
    counts: set[Line] = field(default_factory=set)
    """The lines that may use one as a plain count, as `range(x.shape[1])` does. The tracer gives no warning there."""
    thresholds: set[int] = field(default_factory=set)
    """The numbers that one is compared with, as in `if length > window`."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            watching_methods(torch.Tensor, ["__index__"], self._note_count),
            watching_methods(torch.Tensor, [f"__{name}__" for name in _ORDERINGS], self._note_threshold),
        ):
            yield
        for warning in caught:
            line, text = (warning.filename, warning.lineno), str(warning.message)
            if warning.category is torch.jit.TracerWarning and "registered as constants" not in text:
                self.frozen[line] = text
        self.frozen = {line: text for line, text in self.frozen.items() if not only_checks(line)}

    def _note_count(self, reading: Reading) -> object:
        if is_users(reading.line[0]):
            self.counts.add(reading.line)
        return reading.run()

    def _note_threshold(self, reading: Reading) -> object:
        size, other = reading.operands
        if size.ndim == 0 and size.dtype == torch.int64 and isinstance(other, int) and other >= _LEAST_THRESHOLD:
            self.thresholds.add(other)
        return reading.run()


def in_program(readings: SymbolicReadings, program: torch.export.ExportedProgram, axes: Mapping[str, str]) -> Branches:
    """`axes` has the axis for each of the program's symbols."""
    sizes = readings.sizes
    conditions, doubtful = readings.conditions(), assumed_sizes(program, axes, sizes)
    for condition in conditions:
        for axis in () if condition.is_bound(sizes) else sizes:  # the file gets a guard for a bound
            doubtful[axis].update(size for size in condition.crossings(axis, sizes) if size <= LARGEST_PLAUSIBLE)
    return Branches({axis: sorted(others) for axis, others in doubtful.items() if others}, conditions)


def in_trace(readings: TracedReadings) -> Branches:
    """The model runs again only if the trace shows that its own code has read a size."""
    flat, feed = readings.flat, readings.feed
    frozen = {line: text for line, text in readings.frozen.items() if is_users(line[0])}
    if not (flat.signature.axes and (frozen or readings.counts)):
        return Branches({}, [])
    symbolic = SymbolicReadings(flat, feed)
    symbolic.read_on_symbols({file for file, _ in (*frozen, *readings.counts)})
    exact = symbolic.conditions()
    if not frozen:  # any other reading was made by code that a trace does not reach
        counted = set(map(show_line, readings.counts))
        return Branches({}, [condition for condition in exact if condition.where in counted])
    doubtful, bounds = _extrapolated(flat, feed) if any("boolean" in text for text in frozen.values()) else ({}, [])
    reached = {condition.where for condition in exact}
    as_numbers = {show_line(line) for line, text in frozen.items() if "boolean" not in text}
    bounds = [*bounds, *(condition for condition in symbolic.steady_numbers() if condition.where in as_numbers)]
    return Branches(doubtful, exact + [bound for bound in bounds if bound.where not in reached])


def in_task_trace(readings: TracedReadings, axes: Collection[str], longest: int) -> Branches:
    """For a large model, which should not run again. Each of the `axes` is doubted on both sides of each threshold.

    A threshold of `longest` or more is too long to verify. Only then are more traces made, to find the exact bounds.
    """
    sizes = sorted({threshold + step for threshold in readings.thresholds for step in (0, 1)})
    doubtful = {axis: sizes for axis in readings.flat.signature.axes if axis in axes and sizes}
    is_too_long = any(threshold >= longest for threshold in readings.thresholds)
    return Branches(doubtful, _extrapolated(readings.flat, readings.feed).conditions if is_too_long else [])


def _extrapolated(flat: FlatIO, feed: Arrays) -> Branches:
    """Trace again with each axis doubled, to estimate where the two sides of each comparison meet."""
    sizes, gaps = sizes_in(feed, flat.signature.specs), _gaps(flat, feed)
    found, bounds = dict[str, list[int]](), []
    for axis, size in sizes.items() if gaps else ():
        doubled, others = _gaps(flat, flat.signature.doubled(feed, axis)), set()
        for key, (kind, gap) in gaps.items():
            slope = (doubled.get(key, (kind, gap))[1] - gap) / size
            if slope:
                other = _other_side(kind, size, gap, slope)
                if other > size and kind in _ORDERINGS:
                    bounds.append(SizeCondition(("Less", axis, other), show_line(key[0])))
                else:
                    others.add(other)
            elif kind not in _ORDERINGS and gap == 0:  # such as a remainder, which doubling leaves at zero
                others.add(size + 1)
        if plausible := sorted(other for other in others if 0 < other <= LARGEST_PLAUSIBLE and other != size):
            found[axis] = plausible
    return Branches(found, bounds)


def _other_side(kind: str, size: int, gap: float, slope: float) -> int:
    """The nearest size at which a comparison that changes by `slope` with each step gives the other answer."""
    meeting = size - gap / slope
    near = sorted({math.floor(meeting) + step for step in (-1, 0, 1, 2)}, key=lambda other: (abs(other - size), -other))
    stride = math.ceil(1 / abs(slope)) - 1  # after a floor division, a side moves only every few steps

    def answer(other: int) -> bool:
        return bool(getattr(float(gap + slope * (other - size)), f"__{kind}__")(0.0))

    other = next((other for other in near if answer(other) != answer(size)), size)
    return other + stride if other > size and kind in _ORDERINGS else other


def _gaps(flat: FlatIO, feed: Arrays) -> dict[tuple[Line, int], tuple[str, float]]:
    """Trace the model, and note each comparison of two numbers on which it branches.

    The key is the line and the comparison's number there. The value is its kind, and its left side less its right.
    The trace ends at the first trainable weight, which the tracer refuses in a function that is not a module.
    """
    compared, gaps = WeakIdKeyDictionary(), dict[tuple[Line, int], tuple[str, float]]()

    def note_comparison(reading: Reading) -> object:
        result, sides = reading.run(), reading.operands
        if isinstance(result, torch.Tensor) and len(sides) == 2 and all(map(_is_number, sides)):
            compared[result] = (reading.method, float(sides[0]) - float(sides[1]))
        return result

    def note_truth(reading: Reading) -> object:
        if reading.operands[0] in compared and is_branch(reading.line):
            gaps[reading.line, sum(line == reading.line for line, _ in gaps)] = compared[reading.operands[0]]
        return reading.run()

    with (
        suppress(Exception),  # the model may refuse this size, but the comparisons before that point still count
        warnings.catch_warnings(action="ignore"),
        flat.left_unchanged(),
        watching_methods(torch, _COMPARISONS, note_comparison),
        watching_methods(torch.Tensor, [*_COMPARISONS, *(f"__{name}__" for name in _COMPARISONS)], note_comparison),
        watching_methods(torch.Tensor, ["__bool__"], note_truth),
    ):
        torch.jit._get_trace_graph(lambda *tensors: flat(*tensors), flat.tensors(feed))
    return gaps


def _is_number(item: object) -> bool:
    return item.dim() == 0 if isinstance(item, torch.Tensor) else isinstance(item, int | float)
