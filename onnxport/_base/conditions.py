"""A question that a model's code asked about the sizes of its inputs, as in `if x.shape[1] > 16`."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from onnxport._base.dims import Formula, axes_in, formula_of, size_of, solve, spell

Expression = float | str | tuple[Any, ...]
"""A number, the size of an axis, or one of `OPERATIONS` followed by its operands. A truth is 0 or 1."""
OPERATIONS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "Max": max,
    "Min": min,
    "Floor": math.floor,
    "Less": operator.lt,
}
_HUGE, _NEAR = 1 << 36, 32
_MOST_AXES, _LONGEST_SIDE = 3, 4097
_OFFSETS = (0, 1, 2, 3, 5, 7, 11, 13)


@dataclass(frozen=True)
class SizeCondition:
    expression: Expression
    """It is 1 at the sizes where the code takes the branch that was exported."""
    where: str | None = None
    needs_guard: bool = False
    """No change of a single axis makes it fail, so verification cannot try its other side. It counts as a bound."""
    reason: str | None = None
    """For the warning, where the condition is declared and is no branch of the code."""

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return bool(_evaluate(self.expression, sizes))
        except (ArithmeticError, TypeError):  # a power of a negative number is complex
            return False

    def freezes(self, axis: str, sizes: Mapping[str, int]) -> bool:
        """Whether it holds at this one size of the axis. Verification shows whether that matters."""
        size = sizes[axis]
        return self.holds(sizes) and not any(self.holds({**sizes, axis: n}) for n in (size - 1, size + 1, size * 2))

    def is_bound(self, sizes: Mapping[str, int]) -> bool:
        """Whether all large inputs take another branch. That is not so for a remainder, or for `height < width`."""
        if self.needs_guard:
            return self.holds(sizes)
        large = ({axis: size * _HUGE + offset for axis, size in sizes.items()} for offset in _OFFSETS)
        return self.holds(sizes) and not any(map(self.holds, large)) and not any(self.freezes(a, sizes) for a in sizes)

    def fails_between_multiples(self, sizes: Mapping[str, int]) -> bool:
        """Whether it relies on an axis such as `14*rows` being a multiple, which a runtime does not check."""
        for dim in {leaf for leaf in _leaves(self.expression) if isinstance(leaf, str)}:
            terms, offset = formula_of(dim)
            for extra in range(1, min(max(term.times for term in terms), _NEAR)):
                moved = _replaced(self.expression, dim, spell(Formula(terms, offset + extra)))
                if self.holds(sizes) and not SizeCondition(moved).holds(sizes):
                    return True
        return False

    def or_else(self, inner: SizeCondition, sizes: Mapping[str, int], other: Mapping[str, int]) -> SizeCondition | None:
        """The condition that this one holds, or else `inner`, which the code asks only where this one fails.

        `sizes` are the example's, and `other` those at which `inner` was asked. None if no size is found to fail both.
        """
        either = SizeCondition(("Max", self.expression, inner.expression), inner.where)
        if any(either.crossings(axis, sizes) for axis in sizes) or either.special_points(sizes):
            return either
        large = {axis: size * _HUGE for axis, size in other.items()}
        return None if either.holds(large) else replace(either, needs_guard=True)

    def special_points(self, sizes: Mapping[str, int]) -> list[dict[str, int]]:
        """Some sizes at which it fails, if it does so only where several axes have particular ones, like 224 by 224."""
        leaves = _leaves(self.expression)
        dims = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, str)))
        axes = [axis for axis in sizes if any(axis in axes_in(dim) for dim in dims)]
        large = [dict.fromkeys(some, _HUGE + n) for some in (axes, *([axis] for axis in axes)) for n in _OFFSETS]
        if not 2 <= len(axes) <= _MOST_AXES or not all(self.holds({**sizes, **other}) for other in [{}, *large]):
            return []
        numbers = {int(abs(leaf)) for leaf in leaves if not isinstance(leaf, str) and abs(leaf) >= 2}
        values = sorted({size for number in numbers for dim in dims for size in solve(dim, number).values() if size})
        searches = [
            (dict.fromkeys(axes, size) for size in range(2, _LONGEST_SIDE)),
            (dict(zip(axes, some, strict=True)) for some in product(values[:_NEAR], repeat=len(axes))),
            *(iter([{axis: size} for size in self.crossings(axis, sizes)]) for axis in axes),
        ]
        found = (next((some for some in search if not self.holds({**sizes, **some})), None) for search in searches)
        return [dict(items) for items in dict.fromkeys(tuple({**sizes, **some}.items()) for some in found if some)]

    def bounds(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """For each axis that it bounds from above, the least size at which it fails, with the others unchanged."""
        is_upper = self.is_bound(sizes) and not (self.needs_guard and self.special_points(sizes))
        found = {axis: self.crossings(axis, sizes) for axis in sizes} if is_upper else {}
        return {axis: max(others) for axis, others in found.items() if max(others, default=0) > sizes[axis]}

    def crossings(self, axis: str, sizes: Mapping[str, int]) -> list[int]:
        """The nearest sizes of the axis at which it fails, below and above the example's."""
        size, leaves = sizes[axis], _leaves(self.expression)

        def fails(other: int) -> bool:
            return not self.holds({**sizes, axis: other})

        if fails(size) or axis not in {part for leaf in leaves if isinstance(leaf, str) for part in axes_in(leaf)}:
            return []
        numbers = {int(abs(leaf)) for leaf in leaves if not isinstance(leaf, str) and abs(leaf) >= 1}
        marks = {size, *numbers, *((size // number + step) * number for number in numbers for step in (0, 1))}
        near = {mark + step for mark in marks for step in range(-_NEAR, _NEAR + 1)}
        near |= {
            size + bisect_left(range(size, _HUGE), True, key=fails),
            size - bisect_left(range(size, 0, -1), True, key=fails),
        }
        sides = sorted((n for n in near if 0 < n < size), reverse=True), sorted(n for n in near if size < n < _HUGE)
        return [first for side in sides if (first := next(filter(fails, side), None))]


def _leaves(expression: Expression) -> list[Any]:
    return (
        [leaf for part in expression[1:] for leaf in _leaves(part)] if isinstance(expression, tuple) else [expression]
    )


def _replaced(expression: Expression, old: Expression, new: Expression) -> Expression:
    if isinstance(expression, tuple):
        return expression[0], *(_replaced(operand, old, new) for operand in expression[1:])
    return new if expression == old else expression


def _evaluate(expression: Expression, sizes: Mapping[str, int]) -> float:
    if isinstance(expression, tuple):
        return OPERATIONS[expression[0]](*(_evaluate(operand, sizes) for operand in expression[1:]))
    return size_of(expression, sizes) if isinstance(expression, str) else expression
