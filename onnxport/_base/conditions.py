"""A question that a model's code asked about the sizes of its inputs, as in `if x.shape[1] > 16`."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Expression = float | str | tuple[Any, ...]
"""A number, the name of a dynamic axis, or one of `OPERATIONS` followed by its operands. A truth is 0 or 1."""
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
_HUGE = 1 << 40
_OFFSETS = (0, 1, 2, 3, 5, 7, 11, 13)
"""So that a question about a remainder is not taken for a bound."""


@dataclass(frozen=True)
class SizeCondition:
    expression: Expression
    """It is 1 at the sizes where the code takes the branch that was exported."""
    where: str | None = None

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return bool(_evaluate(self.expression, sizes))
        except (ArithmeticError, TypeError):  # a power of a negative number is complex
            return False

    def freezes(self, axis: str, sizes: Mapping[str, int]) -> bool:
        """Whether it holds at this one size of the axis. Verification shows whether that matters."""
        return self.holds(sizes) and not any(self.holds({**sizes, axis: sizes[axis] + step}) for step in (-1, 1))

    def bounds(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """For each axis that it bounds from above, the least size at which it fails, with the others unchanged."""
        found = {}
        for axis, size in sizes.items():

            def fails(other: int, axis: str = axis) -> bool:
                return not self.holds({**sizes, axis: other})

            if not fails(size) and not self.freezes(axis, sizes) and all(fails(_HUGE + offset) for offset in _OFFSETS):
                found[axis] = size + bisect_left(range(size, _HUGE), True, key=fails)
        return found


def _evaluate(expression: Expression, sizes: Mapping[str, int]) -> float:
    if isinstance(expression, tuple):
        return OPERATIONS[expression[0]](*(_evaluate(operand, sizes) for operand in expression[1:]))
    return sum(sizes[axis] for axis in expression.split("+")) if isinstance(expression, str) else expression
