"""The size of a tensor's axis: a number, a dynamic axis, or a formula such as `past+seq`, `14*rows` or `width/2`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

Dim = int | str
_TERM = re.compile(r"(?:([1-9][0-9]{0,8})\*)?([^\W\d]\w*)(?:/([2-9]|[1-9][0-9]{1,8}))?")


class Term(NamedTuple):
    """`times * axis / parts`, rounded up."""

    axis: str
    times: int = 1
    parts: int = 1


class Formula(NamedTuple):
    terms: tuple[Term, ...]
    offset: int = 0


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Formula | None:
    words = text.split("+")
    numbers = [int(word) for word in words if re.fullmatch("[0-9]{1,9}", word)]
    found = [Term(m[2], int(m[1] or 1), int(m[3] or 1)) for m in map(_TERM.fullmatch, words) if m]
    return Formula(tuple(found), sum(numbers)) if found and len(found) + len(numbers) == len(words) else None


def formula_of(dim: Dim) -> Formula:
    """Other exporters call an axis anything, so text that is no formula is the name of one axis."""
    return Formula((), dim) if isinstance(dim, int) else parse_formula(dim) or Formula((Term(dim),))


def spell(formula: Formula) -> Dim:
    words = [f"{times}*" * (times > 1) + axis + f"/{parts}" * (parts > 1) for axis, times, parts in formula.terms]
    return "+".join(words + [str(formula.offset)] * bool(formula.offset)) if words else formula.offset


def axes_in(dim: Dim) -> list[str]:
    return [term.axis for term in formula_of(dim).terms]


def size_of(dim: Dim, sizes: Mapping[str, int], default: int | None = None) -> int:
    """`default` is the size of an axis that `sizes` lacks."""
    terms, total = formula_of(dim)
    for axis, times, parts in terms:
        total -= -times * (sizes[axis] if default is None else sizes.get(axis, default)) // parts
    return total


def with_sizes(dim: Dim, sizes: Mapping[str, int]) -> Dim:
    """The formula with numbers in place of these axes."""
    terms, offset = formula_of(dim)
    known = spell(Formula(tuple(term for term in terms if term.axis in sizes), offset))
    return spell(Formula(tuple(term for term in terms if term.axis not in sizes), size_of(known, sizes)))


def with_names(dim: Dim, names: Mapping[str, str]) -> Dim:
    terms, offset = formula_of(dim)
    return spell(Formula(tuple(term._replace(axis=names.get(term.axis, term.axis)) for term in terms), offset))


def solve(dim: Dim, size: int) -> dict[str, int]:
    """The size of the one axis in a formula, from the formula's own. It is empty for a sum of several axes."""
    terms, offset = formula_of(dim)
    return {axis: (size - offset) * parts // times for axis, times, parts in terms if len(terms) == 1}


def allows(dim: Dim, size: int) -> bool:
    terms, offset = formula_of(dim)
    is_multiple = len(terms) == 1 and terms[0].times > 1
    return size_of(dim, solve(dim, size)) == size if is_multiple else bool(terms) or size == offset
