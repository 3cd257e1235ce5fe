"""Moving a model's inputs or weights by a few rounding steps, to see what rounding alone can change."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array, Arrays

_NUDGED_ELEMENTS = range(8, 1 << 22)
_MOST_NUDGED = 1 << 24


@dataclass(frozen=True)
class Nudge:
    """Each float moves by up to `steps` rounding steps. With `-steps` and the same seed, it moves the other way."""

    steps: int
    seed: int = 0
    whole: Collection[str] = ()
    """The inputs whose whole numbers move too. In the others they stay, since they may be indices or counts."""

    def of(self, array: Array, name: str = "") -> Array:
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f":  # an input may also be a sequence or a map
            return array
        steps = self.steps if array.dtype.itemsize > 2 else max(-2, min(2, self.steps))  # float16's are coarse
        rng = np.random.default_rng([self.seed, *name.encode()])
        direction = rng.random(array.shape, np.float32) - 0.5
        direction += np.copysign(0.5, direction)
        with np.errstate(over="ignore", invalid="ignore"):
            step = np.where(array == 0, 1, array) * np.finfo(array.dtype).eps
            moved = np.asarray(array + steps * direction * step, array.dtype)
        stays = ~np.isfinite(moved) | ((array == np.round(array)) & (name not in self.whole))
        return np.asarray(np.where(stays, array, moved), order="C")

    def feed(self, feed: Arrays) -> Arrays | None:
        """None if no value can move, as with token ids."""
        movable = (
            array.size and (name in self.whole or (array != np.round(array)).any())
            for name, array in feed.items()
            if isinstance(array, np.ndarray) and array.dtype.kind == "f"
        )
        return {name: self.of(array, name) for name, array in feed.items()} if any(movable) else None


def weights_to_nudge(shapes: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """The smallest. Every layer has some, so they stand for the rounding of each, and copying them is cheap."""
    room = _MOST_NUDGED
    for size, name in sorted((math.prod(shape), name) for name, shape in shapes.items()):
        if size in _NUDGED_ELEMENTS and (room := room - size) >= 0:
            yield name
