"""Working out the dynamic axes of a model's inputs, and how they are related, from samples that the model takes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from onnxport._base.dims import Dim, Formula, Term, axes_in, size_of, spell, with_names
from onnxport._base.specs import BATCH, Array, Arrays
from onnxport._inputs.sizes import least_step, resized
from onnxport.graph import Names

Place = tuple[str, int]
"""An input's name, and the position of one of its axes."""
Probe = Callable[[Arrays], Sequence[Array] | None]
"""Runs the source model. It gives None if the model refuses the input."""
_IN_STEPS = {"height": "rows", "width": "columns", "length": "steps"}
"""What an axis is called if it counts patches or frames."""


def shapes_of(
    samples: Sequence[Arrays], *, dynamic_batch: bool, probe: Probe | None = None
) -> dict[str, tuple[Dim, ...]]:
    """The shape of each array of the first sample. An axis whose size differs between the samples is dynamic.

    Axes that change together get one name, or a formula. With a `probe`, the model decides whether that is so by
    chance, and which multiples it needs.
    """
    axes = _Axes(samples, probe)
    axes.relate()
    if probe:
        axes.untie()
        axes.find_multiples()
    dims = axes.named()
    if dynamic_batch and BATCH not in dims.values():
        dims |= axes.batch(taken={axis for dim in dims.values() for axis in axes_in(dim)})
    return {name: tuple(dims[name, axis] for axis in range(array.ndim)) for name, array in samples[0].items()}


class _Axes:
    def __init__(self, samples: Sequence[Arrays], probe: Probe | None) -> None:
        first = samples[0]
        alike = [s for s in samples if all(name in s and s[name].ndim == a.ndim for name, a in first.items())]
        self._sizes = {
            (name, axis): [sample[name].shape[axis] for sample in alike]
            for name, array in first.items()
            for axis in range(array.ndim)
        }
        filled = [sample for sample in alike if all(sample[name].size for name in first)] or alike
        smallest = min(filled, key=lambda sample: sum(sample[name].size for name in first))
        self._example, self._probe = {name: smallest[name] for name in first}, probe
        self._bases: dict[str, Place] = {}
        """The axes that are free, under names that `named` replaces."""
        self._formulas: dict[Place, Formula] = {}

    def relate(self) -> None:
        """A sum is larger than its terms, which must be known before it."""
        varying = [place for place, sizes in self._sizes.items() if len(set(sizes)) > 1]
        every = {f"axis{index}": place for index, place in enumerate(varying)}
        for place in sorted(varying, key=lambda place: any(len(f.terms) > 1 for f in self._sums(place, every))):
            found = next(itertools.chain(self._ratios(place), self._sums(place, self._bases)), None)
            self._formulas[place] = found or self._free(place)

    def _free(self, place: Place) -> Formula:
        self._bases[key := f"axis{len(self._bases)}"] = place
        return Formula((Term(key),))

    def _ratios(self, place: Place) -> Iterator[Formula]:
        """A part may be rounded either way, as strides do. Within one input, only equal sizes count."""
        own = self._sizes[place]
        yield from (Formula((Term(key),)) for key, base in self._bases.items() if self._sizes[base] == own)
        for key, base in ((key, base) for key, base in self._bases.items() if base[0] != place[0]):
            theirs = self._sizes[base]
            times, parts = round(max(own) / max(theirs)), round(max(theirs) / max(own))
            if times > 1 and own == [size * times for size in theirs]:
                yield Formula((Term(key, times=times),))
            if parts > 1 and own in ([size // parts for size in theirs], [-(-size // parts) for size in theirs]):
                yield Formula((Term(key, parts=parts),))

    def _sums(self, place: Place, bases: Mapping[str, Place]) -> Iterator[Formula]:
        """Two sizes often differ by the same number by chance, so that needs a third one, or the model's word."""
        others = [key for key, base in bases.items() if base[0] != place[0]]
        may_add = self._probe is not None or len(set(self._sizes[place])) > 2
        for keys in (*itertools.combinations(others, 1), *itertools.combinations(others, 2)):
            rest = set(np.subtract(self._sizes[place], np.sum([self._sizes[bases[key]] for key in keys], 0)).tolist())
            if len(rest) == 1 and (min(rest) > 0 and may_add if len(keys) == 1 else min(rest) == 0):
                yield Formula(tuple(map(Term, keys)), min(rest))

    def _results(self, changes: Mapping[Place, int]) -> Sequence[Array] | None:
        """Those for the example at other sizes."""
        if self._probe is None or not all(array.size for array in self._example.values()):
            return None
        shapes = {
            name: tuple(changes.get((name, axis), size) for axis, size in enumerate(array.shape))
            for name, array in self._example.items()
        }
        return self._probe(resized(self._example, shapes))

    def _size(self, place: Place) -> int:
        return int(self._example[place[0]].shape[place[1]])

    def untie(self) -> None:
        """An axis is free if the model lets it change alone. A size of 1 would only be broadcast."""
        for place in [place for place in self._formulas if place not in self._bases.values()]:
            other = min(set(self._sizes[place]) - {0, 1, self._size(place)}, default=2 * self._size(place))
            if self._size(place) > 1 and self._results({place: other}) is not None:
                self._formulas[place] = self._free(place)

    def find_multiples(self) -> None:
        for key, base in self._bases.items():
            group = {place: f for place, f in self._formulas.items() if key in (term.axis for term in f.terms)}
            if any(len(formula.terms) > 1 for formula in group.values()):
                continue
            size, parts = self._size(base), math.lcm(*(formula.terms[0].parts for formula in group.values()))

            def takes(step: int, key: str = key, group: Mapping[Place, Formula] = group, size: int = size) -> bool:
                return self._results({p: size_of(spell(f), {key: size + step}) for p, f in group.items()}) is not None

            known = math.gcd(*(other - size for other in self._sizes[base]))
            step = least_step(known, takes, parts) if known % parts == 0 else parts
            if step > parts and size % step % parts == 0 and size >= step:
                for place, ((term,), offset) in group.items():
                    times, rest = step * term.times // term.parts, size % step * term.times // term.parts
                    self._formulas[place] = Formula((Term(key, times),), offset + rest)

    def named(self) -> dict[Place, Dim]:
        names, final = Names(), {}
        for key, place in self._bases.items():
            wish = self._name_for(place)
            is_multiple = self._formulas[place].terms[0].times > 1
            final[key] = names.claim(_IN_STEPS.get(wish, wish) if is_multiple else wish)
        dims: dict[Place, Dim] = {place: sizes[0] for place, sizes in self._sizes.items()}
        return dims | {place: with_names(spell(formula), final) for place, formula in self._formulas.items()}

    def _name_for(self, place: Place) -> str:
        name, axis = place
        rank = self._example[name].ndim
        if place == self._leading:
            together = [other for other, formula in self._formulas.items() if formula == self._formulas[place]]
            return (rank <= 3 and self._name_if_doubled(together, self._size(place))) or BATCH
        is_channels_last = rank == 4 and self._sizes[name, 1][0] > 4 and set(self._sizes[name, 3]) <= {1, 3, 4}
        sides = {rank - 2 - is_channels_last: "height", rank - 1 - is_channels_last: "width"}
        has_colours = rank > 3 and (is_channels_last or self._sizes[name, rank - 3][0] in (1, 3))
        is_image = has_colours or (rank > 2 and all((name, side) in self._formulas for side in sides))
        return sides.get(axis, "length") if is_image else "length"

    @property
    def _leading(self) -> Place | None:
        """A lone axis holds features, unless a recurrent state has a batch of that size."""
        states = (name for name, array in self._example.items() if array.ndim == 3)
        batches = [self._sizes[name, 1] for name in states if len(set(self._sizes[name, 0])) == 1]
        firsts = ((name, 0) for name, array in self._example.items() if array.ndim)
        return next((p for p in firsts if self._example[p[0]].ndim > 1 or self._sizes[p] in batches), None)

    def batch(self, taken: set[str]) -> dict[Place, Dim]:
        """The first axes that are as long as the leading one. A recurrent state has its batch second."""
        if self._leading is None or self._leading in self._formulas:
            return {}
        size = self._size(self._leading)
        fitting = {place for place, sizes in self._sizes.items() if set(sizes) == {size}}
        usual = [place for place in fitting if place[1] == 0]
        states = {name for name, array in self._example.items() if array.ndim == 3 and name != self._leading[0]}
        second = [(name, axis) for name, axis in fitting if axis == (name in states and (name, 1) in fitting)]
        if self._probe is None or (self._example[self._leading[0]].ndim > 3 and set(second) == set(usual)):
            return dict.fromkeys(usual, BATCH)
        for places in (usual, second) if set(second) != set(usual) else (usual,):
            if name := self._name_if_doubled(places, size):
                return dict.fromkeys(places, BATCH if name in taken else name)
        return dict.fromkeys(usual, BATCH)

    def _name_if_doubled(self, places: Sequence[Place], size: int) -> str | None:
        """What these axes count, if the model takes them at twice their size."""
        if (results := self._results(dict.fromkeys(places, 2 * size))) is None:
            return None
        return BATCH if all(_repeats_itself(array, size) for array in results) else "length"


def _repeats_itself(result: Array, rows: int) -> bool:
    """A batch of the same samples twice gives the same results twice. Steps in time do not."""
    halves = (np.split(result, 2, axis) for axis, size in enumerate(result.shape) if size == 2 * rows)
    tolerance = 1e-4 * np.abs(np.nan_to_num(result.astype(np.float64))).max(initial=0)
    same = [np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True) for a, b in halves]
    return any(same) or not same
