"""How far two arrays lie apart, as a whole and part by part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport._base.problems import UsageError
from onnxport._base.specs import Array, Arrays, show_shape

TOLERANCE = 1e-4
_HALF_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_BLOCK = 1 << 20
"""Arrays are measured this many elements at a time, so that no temporary array is large."""
_MOST_PARTS = 1 << 16

Transform = Callable[[Array], Array]


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError("bad_option", f"--tolerance takes a number from 0 up, such as 1e-3, not {tolerance}.")


def default_tolerance(*dtypes: object) -> float:
    """By the least precise of these types."""
    return max((_HALF_TOLERANCES.get(str(dtype), TOLERANCE) for dtype in dtypes), default=TOLERANCE)


@dataclass
class Profile:
    """The largest difference and the largest reference value: in all, and for each index along each axis."""

    error: float
    scale: float
    errors: dict[int, Array]
    scales: dict[int, Array]

    @property
    def share(self) -> float:
        return 0.0 if self.error == 0 else self.error / self.scale if self.scale else math.inf


def profile(
    got: Array, want: Array, transform: Transform | None = None, ceiling: float = math.inf, *, parts: bool = True
) -> Profile:
    """Measure the places where the reference's magnitude is below `ceiling`.

    The error is infinite if the shapes differ, or if NaN and infinities are not in the same places.
    """
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return Profile(math.inf, 1.0, {}, {})
    axes = [axis for axis, size in enumerate(want.shape) if parts and 1 < size <= _MOST_PARTS]
    found = Profile(0.0, 0.0, *({axis: np.zeros(want.shape[axis]) for axis in axes} for _ in range(2)))
    for block in blocks(want.shape):
        a, b = (_as_floats(transform(array[block]) if transform else array[block]) for array in (got, want))
        with np.errstate(invalid="ignore", over="ignore"):
            error, scale = np.abs(a - b), np.abs(b)
        if not scale.max() < ceiling:
            special = ~np.isfinite(b)
            if not np.array_equal(a[special], b[special], equal_nan=True):
                return Profile(math.inf, 1.0, {}, {})
            error, scale = (np.where(scale < ceiling, values, 0) for values in (error, scale))
        if not math.isfinite(worst := float(error.max())):
            return Profile(math.inf, 1.0, {}, {})
        found.error, found.scale = max(found.error, worst), max(found.scale, float(scale.max()))
        for axis in axes:
            others = tuple(other for other in range(want.ndim) if other != axis)
            for total, values in ((found.errors[axis], error), (found.scales[axis], scale)):
                np.maximum(total[block[axis]], values.max(axis=others), out=total[block[axis]])
    return found


def _as_floats(array: Array) -> Array:
    return np.atleast_1d(array if array.dtype == np.float32 else np.asarray(array, np.float64))


def blocks(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Indices that cut an array into blocks of a modest size, each with all the array's axes."""
    if not shape:
        yield ()
    elif (row := math.prod(shape[1:])) > _BLOCK:
        yield from ((slice(index, index + 1), *rest) for index in range(shape[0]) for rest in blocks(shape[1:]))
    elif row:
        step, whole = _BLOCK // row, [slice(None)] * (len(shape) - 1)
        yield from ((slice(start, start + step), *whole) for start in range(0, shape[0], step))


def relative_error(got: Array, want: Array) -> float:
    """The largest difference as a share of the reference's largest value."""
    return profile(got, want, parts=False).share


def only_rounding(got: Array, want: Array) -> bool:
    """Whether integers cut from floats are one step apart in at most 1% of places, as any float error makes them."""
    if np.shape(got) != np.shape(want):
        return False
    steps = np.abs(np.asarray(got, np.float64) - want)
    return bool(steps.max(initial=0) <= 1 and np.count_nonzero(steps) <= math.ceil(steps.size / 100))


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    description: str


def differences(got: Mapping[str, Array], want: Mapping[str, Array]) -> list[Difference]:
    """One entry for each tensor of `want`, by the plain measure. `Judge` decides whether outputs are right."""
    return [describe(name, got[name], expected, relative_error(got[name], expected)) for name, expected in want.items()]


def describe(name: str, got: Array, want: Array, error: float) -> Difference:
    if np.shape(got) != np.shape(want):
        how = f"has the shape {show_shape(np.shape(got))}, not {show_shape(np.shape(want))}"
    elif math.isinf(error):
        how = "has NaN, infinite or non-zero values where the reference has not, or the other way round"
    else:
        how = f"is off by {error:.1e} of the largest value"
    return Difference(name, error, f"{name!r} {how}")


def flattened(results: Mapping[str, Any]) -> Arrays:
    """Sequences and maps become arrays under names like `probabilities.0`."""
    return {name: array for key, value in results.items() for name, array in _arrays_in(key, value)}


def _arrays_in(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays_in(f"{name}.{index}", item)
    elif isinstance(value, dict):
        yield name, np.array([value[key] for key in sorted(value)], np.float32)
    elif value is not None:
        yield name, np.asarray(value)
