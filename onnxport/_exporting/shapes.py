"""Finding input shapes that a graph's weights allow, by trying its own shape rules.

The search starts from a guess, and mends the first layer that does not fit, until all do. A layer that says which size
it found and which it wanted shows the way. For any other, a few usual values are tried.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxport._base.dims import Dim
from onnxport._base.specs import BATCH, USUAL_SIDES

ANY = "batch,C,H,W"
"""The template of an input of which nothing is known. Capitals stand for unknown sizes."""
_LAYOUTS = ("batch,WIDTH", ANY, "batch,H,W,C", "batch,C,LENGTH", "batch,C,DEPTH,H,W", "batch,STEPS,WIDTH")
_FIRST_GUESS = {"C": 3, "H": 224, "W": 224, "LENGTH": 256, "DEPTH": 16}
_SIDES = [("", "H"), ("", "W")]
_LARGEST_SIDE, _LARGEST = 1 << 12, 1 << 22
_MOST_REPAIRS = 24
_MOST_NODES = 60_000
"""Over all trials together, which bounds the time to some seconds."""

Shapes = Mapping[str, tuple[Dim, ...]]
_Key = tuple[str, str]
"""An input and a word of its template. All inputs share their batch, height and width."""


@dataclass(frozen=True)
class Misfit:
    position: int
    """How many nodes fit before this one."""
    found: int | None = None
    """It is 0 if the input is smaller than a window."""
    wanted: int | None = None


@dataclass(frozen=True)
class Fit:
    shapes: Shapes
    """At the batch size for which they were found."""
    templates: Mapping[str, str]
    was_mended: bool
    """Whether the first guess did not fit."""
    is_only: bool = False
    sides: tuple[int, int | None] | None = None
    """The least and the largest side of a square image that fits. The largest is None if there seems to be none."""

    def with_axes(self) -> Shapes:
        """The shapes with the templates' dynamic axes."""
        words = {name: template.split(",") for name, template in self.templates.items()}
        return {
            n: tuple(w if w.islower() else size for w, size in zip(words[n], s, strict=True))
            for n, s in self.shapes.items()
        }


@dataclass(frozen=True)
class _Guess:
    templates: Mapping[str, str]
    sizes: Mapping[_Key, int]

    def __getitem__(self, key: _Key) -> int:
        return self.sizes.get(key) or (1 if key[1].islower() else _FIRST_GUESS.get(key[1], 8))

    def at(self, keys: Sequence[_Key], size: int) -> _Guess:
        return replace(self, sizes={**self.sizes, **dict.fromkeys(keys, size)})

    def _keys_of(self, name: str) -> list[_Key]:
        return [("" if word in (BATCH, "H", "W") else name, word) for word in self.templates[name].split(",")]

    @property
    def shapes(self) -> Shapes:
        keys = {name: self._keys_of(name) for name in self.templates}
        return {name: tuple(int(key[1]) if key[1].isdigit() else self[key] for key in keys[name]) for name in keys}

    @property
    def unknowns(self) -> list[list[_Key]]:
        """The sizes to find. The height and the width move together, and come last."""
        keys = dict.fromkeys(key for name in self.templates for key in self._keys_of(name) if key[1].isupper())
        sides = [key for key in _SIDES if key in keys]
        return [[key] for key in keys if key not in _SIDES] + [sides] * bool(sides)


def _in_proportion(guess: _Guess, unknowns: Sequence[Sequence[_Key]], misfit: Misfit) -> Iterator[_Guess]:
    for keys in unknowns:
        if misfit.found and misfit.wanted and not guess[keys[0]] * misfit.wanted % misfit.found:
            yield guess.at(keys, guess[keys[0]] * misfit.wanted // misfit.found)


class _OutOfTrials(Exception):
    pass


class ShapeSearch:
    """`attempt` walks the graph of `nodes` nodes at these shapes, and gives the first misfit, if there is one."""

    def __init__(self, templates: Mapping[str, str], attempt: Callable[[Shapes], Misfit | None], nodes: int) -> None:
        self._templates, self._attempt, self._nodes = templates, attempt, nodes
        self._tried: dict[object, Misfit | None] = {}
        self._spent = 0

    def fit(self, *, has_weights: bool) -> Fit | None:
        """Without weights, any size is as good as the first that fits."""
        guess = _Guess({name: _LAYOUTS[0] if text == ANY else text for name, text in self._templates.items()}, {})
        try:
            for repairs in range(_MOST_REPAIRS):
                if (misfit := self._misfit(guess)) is None:
                    self._spent = 0
                    found = Fit(guess.shapes, guess.templates, was_mended=repairs > 0)
                    return self._described(guess, found) if has_weights else found
                if not (better := next((x for x in self._repairs(guess, misfit) if self._mends(x, misfit)), None)):
                    break
                guess = better
        except _OutOfTrials:
            pass
        return None

    def _misfit(self, guess: _Guess) -> Misfit | None:
        if (key := tuple((shapes := guess.shapes).items())) not in self._tried:
            if self._spent > _MOST_NODES + 30 * self._nodes:
                raise _OutOfTrials
            self._tried[key] = found = self._attempt(shapes)
            self._spent += 20 + (found.position if found else self._nodes)
        return self._tried[key]

    def _mends(self, guess: _Guess, old: Misfit) -> bool:
        """Whether the walk gets further, or the same node now wants something else."""
        new = self._misfit(guess)
        if new is None or new.position != old.position:
            return new is None or new.position > old.position
        if new.found == 0 or old.found == 0:  # a window comes after the rank, and before all else
            return bool(new.found) or (old.found, new.found) == (None, 0)
        return new.wanted not in (None, old.wanted)

    def _repairs(self, guess: _Guess, misfit: Misfit) -> Iterator[_Guess]:
        """The likeliest first."""
        unknowns = guess.unknowns
        if misfit.found is not None and misfit.wanted:
            yield from _in_proportion(guess, [keys for keys in unknowns if keys[0] not in _SIDES], misfit)
            for keys in reversed(unknowns):
                yield from self._bisected(guess, keys, misfit)
        yield from sorted(self._other_layouts(guess), key=self._merit, reverse=True)
        for keys in reversed(unknowns):
            yield from (guess.at(keys, size) for size in (USUAL_SIDES if keys[0] in _SIDES else (1, 3, *range(2, 17))))
        if misfit.found and misfit.wanted and _SIDES in unknowns:
            for keys, depth in itertools.product(
                (keys for keys in unknowns if keys[0][1] == "DEPTH"), range(32, 0, -1)
            ):
                yield from self._bisected(guess.at(keys, depth), _SIDES, misfit)
            yield from self._rectangles(guess, misfit)
        yield from _in_proportion(guess, [[("", BATCH)]], misfit)

    def _other_layouts(self, guess: _Guess) -> Iterator[_Guess]:
        """A width that the first layers have asked for becomes the number of channels."""
        free = [name for name, template in self._templates.items() if template == ANY]
        for names in [free, *([name] for name in free[: len(free) * (len(free) > 1)])]:
            for layout in _LAYOUTS if names else ():
                widths = {(name, "C"): guess[name, "WIDTH"] for name in names if (name, "WIDTH") in guess.sizes}
                yield _Guess({**guess.templates, **dict.fromkeys(names, layout)}, {**widths, **guess.sizes})

    def _merit(self, guess: _Guess) -> tuple[float, float]:
        """A layout that puts the width where the channels belong has far too many of them."""
        misfit = self._misfit(guess)
        return (misfit.position, -(misfit.found or math.inf)) if misfit else (math.inf, 0)

    def _is_short(self, guess: _Guess, old: Misfit) -> bool:
        new = self._misfit(guess)
        return new is not None and (new.position < old.position or (new.found or 0) < (new.wanted or 0))

    def _bisected(self, guess: _Guess, keys: Sequence[_Key], misfit: Misfit) -> Iterator[_Guess]:
        """Sizes that close in on what the node wants, if they have any effect on it."""
        low, high, limit = 0, guess[keys[0]], _LARGEST_SIDE if keys[0] in _SIDES else _LARGEST
        if misfit.found and self._misfit(guess.at(keys, 4 * high)) == misfit:
            return
        while self._is_short(guess.at(keys, high), misfit) and high < limit:
            low, high = high, 2 * high
            yield guess.at(keys, high)
        while high - low > 1:
            yield (middle := guess.at(keys, size := (low + high) // 2))
            low, high = (size, high) if self._is_short(middle, misfit) else (low, size)

    def _rectangles(self, guess: _Guess, misfit: Misfit) -> Iterator[_Guess]:
        """No square gives a dense layer its number of values, so ever flatter images are tried."""
        side = min(
            (x[_SIDES[0]] for x in self._bisected(guess, _SIDES, misfit) if not self._is_short(x, misfit)),
            default=guess[_SIDES[0]],
        )
        seen = set()
        for height in range(side, 0, -1):
            flatter = guess.at(_SIDES, side).at(_SIDES[:1], height)
            if (found := self._misfit(flatter)) and found.position < misfit.position:
                return
            if found not in seen:
                seen.add(found)
                yield flatter
                yield from self._bisected(flatter, _SIDES[1:], found or misfit)

    def _described(self, guess: _Guess, found: Fit) -> Fit:
        """The usual one of the sizes that fit, and whether any other does."""
        unknowns, sides = guess.unknowns, None
        if _SIDES in unknowns and guess[_SIDES[0]] == guess[_SIDES[1]]:
            sides = least, most = self._range_of_sides(guess)
            usual = (guess.at(_SIDES, side) for side in (*USUAL_SIDES, least) if least <= side <= (most or side))
            guess = next((other for other in usual if not self._misfit(other)), guess)
        others = [
            guess.at(keys, guess[keys[0]] + step) for keys in unknowns for step in (1, -1) if guess[keys[0]] + step
        ]
        for name, template in guess.templates.items():  # a dense layer may work along the last axis alone
            longer = replace(guess, templates={**guess.templates, name: template.replace(",WIDTH", ",2,WIDTH")})
            others += [longer] * (template == _LAYOUTS[0])
        has_depth = any(keys[0][1] == "DEPTH" for keys in unknowns)  # it trades against the sides
        is_square = _SIDES not in unknowns or (sides is not None and not has_depth)
        is_open = any(not any(word.isupper() for word in text.split(",")) for text in guess.templates.values())
        is_open |= any(key[1] == "STEPS" and guess[key] == 1 for keys in unknowns for key in keys)  # it may be no axis
        is_only = is_square and not is_open and all(map(self._misfit, others))
        return replace(found, shapes=guess.shapes, is_only=is_only, sides=sides)

    def _range_of_sides(self, guess: _Guess) -> tuple[int, int | None]:
        def edge(good: int, bad: int) -> int:
            while abs(good - bad) > 1:
                middle = (good + bad) // 2
                good, bad = (good, middle) if self._misfit(guess.at(_SIDES, middle)) else (middle, bad)
            return good

        side = guess[_SIDES[0]]
        if not self._misfit(guess.at(_SIDES, 4 * side)):
            return 1, None
        return edge(side, 0), edge(side, 4 * side)
