"""What a model's nudged results show about the places in which it differs from the other side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxport._base.specs import Array
from onnxport._verify.closeness import Standard, other_axes, places_apart, scale_of
from onnxport._verify.measure import gaps

Pair = Callable[[int, int], Sequence[Array]]
"""Gets a number of steps and a seed, and gives one output nudged both ways. It gives nothing if that fails."""

_NUDGES = ((4, 1), (4, 2), (32, 3), (4, 4), (128, 5))
"""The steps and the seed of each pair, in the order in which they are tried."""
_FAR = (1024, _NUDGES[-1][1])
_MARGIN = 4
"""A value that moves a quarter of the way counts as moving as far, since one nudge is a poor sample."""
_NOISE_MARGIN = 8
"""The same sums in another order are often a few times as noisy as the reference's."""
_MOST_NOISE = 100
"""In tolerances. An input on which the reference is noisier than that proves nothing."""
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Excuse:
    """How many of the differing places have each cause."""

    noise: int = 0
    jumps: int = 0
    """Places that lie on a tie or a boundary, or that the noise changes beyond its limit."""
    unexplained: int = 0

    @property
    def is_unstable(self) -> bool:
        return self.jumps > _NEARLY_ALL * (self.jumps + self.unexplained)


def most_jumps(want: Array) -> int:
    """1% of the places that carry information, which are those that do not hold the commonest value."""
    if want.size < 100 or want.dtype.kind in "OUS":
        return 0
    values, counts = np.unique(want.flat[:: want.size // 100_003 + 1], return_counts=True)
    return int(np.count_nonzero(want != values[counts.argmax()])) // 100


def by_reference(got: Array, want: Array, apart: Array, pair: Pair, standard: Standard) -> Excuse:
    """Noise moves a value under both nudges of a pair. A tie or a boundary is crossed by one of them."""
    gap, limit = gaps(got, want), most_jumps(want)
    ceiling = _MOST_NOISE * standard.tolerance * scale_of(want) if got.dtype.kind == "f" else 0
    left, moved = apart.copy(), np.zeros_like(apart)
    for steps, seed in _NUDGES:
        moves = [gaps(array, want) for array in pair(steps, seed) if array.shape == want.shape]
        for move, other in zip(moves, moves[::-1], strict=True):
            is_jump = steps == _NUDGES[0][0] or move > _MARGIN * other  # a larger nudge moves a smooth function further
            moved |= (_MARGIN * move >= gap) & is_jump if got.dtype.kind == "f" else move > 0
        if len(moves) == 2 and ceiling:
            noise = np.minimum(np.maximum(*moves), _MARGIN * np.minimum(*moves)) * (_NUDGES[0][0] / steps)
            left &= gap > np.minimum(_NOISE_MARGIN * _pooled(np.where(noise <= ceiling, noise, 0)), ceiling)
        count, jumps = int(left.sum()), int((left & moved).sum())
        found = Excuse(int(apart.sum()) - count, jumps, count - jumps)
        is_hopeless = found.is_unstable and jumps > 10 * limit and (gap[left] > ceiling).sum() > limit
        if jumps == count <= limit or is_hopeless:
            break
    return found


def _pooled(noise: Array) -> Array:
    """For each place, the most noise in the quietest of the parts that it lies in."""
    pooled = np.asarray(noise.max())
    for others in other_axes(noise.shape):
        if noise.size >= 8 * (parts := noise.max(others, keepdims=True)).size:
            pooled = np.minimum(pooled, parts)
    return pooled


def by_candidate(want: Array, apart: Array, pair: Pair, standard: Standard) -> Excuse:
    """A recording cannot be nudged. It lies on a near-tie where the nudged candidate gives the recorded value."""
    left = apart.copy()
    for steps, seed in _NUDGES if apart.sum() <= most_jumps(want) else ():
        for array in (array for array in pair(steps, seed) if array.shape == want.shape):
            left &= places_apart(array, want, standard)
        if not left.any():
            break
    return Excuse(0, int(apart.sum() - left.sum()), int(left.sum()))


def is_same(got: Array, want: Array, standard: Standard) -> bool:
    return got.shape == want.shape and not places_apart(got, want, replace(standard, spread=None)).any()


def gives(other: Array, pair: Pair, standard: Standard) -> bool:
    """Whether some nudge gives the other side's whole output."""
    return any(is_same(array, other, standard) for nudge in _NUDGES for array in pair(*nudge))


def moves_as_many_rows(got: Array, want: Array, pair: Pair) -> bool:
    """Whether a nudge changes the size of the reference's output about as much as the two sides differ in it."""
    change = abs(got.size - want.size)
    arrays = (array for nudge in _NUDGES for array in pair(*nudge) if array.shape != want.shape)
    return got.ndim == want.ndim and any(_MARGIN * abs(array.size - want.size) >= change for array in arrays)


def lies_exactly_on_boundaries(got: Array, want: Array, apart: Array | None, pair: Pair) -> bool:
    """Whether a larger nudge changes the reference no further. Then its own rule decides there, and not rounding.

    An example is a whole number that meets `>` on one side and `>=` on the other.
    """
    near, far = pair(*_NUDGES[-1]), pair(*_FAR)
    if not near or [array.shape for array in near] != [array.shape for array in far]:
        return False
    if apart is None:
        return True
    further = [gaps(one, other) for one, other in zip(near, far, strict=True) if one.shape == want.shape]
    settled = np.all([10 * change <= gaps(got, want) for change in further], axis=0)
    return bool((settled & apart).sum() > apart.sum() / 2)
