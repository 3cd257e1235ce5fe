"""How far two arrays lie apart."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport._base.problems import UsageError
from onnxport._base.specs import Array, Arrays, show_shape

TOLERANCE = 1e-4
_HALF_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError("bad_option", f"--tolerance takes a number from 0 up, such as 1e-3, not {tolerance}.")


def default_tolerance(*dtypes: object) -> float:
    """By the least precise of these types."""
    return max((_HALF_TOLERANCES.get(str(dtype), TOLERANCE) for dtype in dtypes), default=TOLERANCE)


def as_floats(array: Array) -> Array:
    """With at least one axis. float32 stays as it is, to save memory."""
    return np.atleast_1d(array if array.dtype == np.float32 else np.asarray(array, np.float64))


def gaps(got: Array, want: Array) -> Array:
    """The size of the difference in each place. It is infinite where NaN, infinities or strings are not the same."""
    got, want = np.atleast_1d(got, want)
    if got.dtype.kind in "OUS" or want.dtype.kind in "OUS":
        return np.where(got == want, 0, np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = as_floats(got) - as_floats(want)
    np.abs(gap, out=gap)
    if not np.isfinite(gap.max(initial=0)):
        gap[np.isnan(gap)] = np.inf
        gap[(got == want) | ((got != got) & (want != want))] = 0
    if got.dtype.kind in "iu" and want.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        np.maximum(gap, got != want, out=gap)
    return gap


def largest(array: Array) -> float:
    """The largest finite magnitude."""
    if array.dtype.kind in "OUS" or not array.size:
        return 0.0
    top = float(np.abs(as_floats(np.array([array.min(), array.max()]))).max())
    return top if math.isfinite(top) else largest(array[np.isfinite(array)])


def share(error: float, scale: float) -> float:
    return 0.0 if error == 0 else error / scale if scale else math.inf


def relative_error(got: Array, want: Array) -> float:
    """The largest difference as a share of the reference's largest value. It is infinite if the shapes differ."""
    got, want = np.asarray(got), np.asarray(want)
    return share(float(gaps(got, want).max(initial=0)), largest(want)) if got.shape == want.shape else math.inf


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    description: str


@dataclass
class LayerError:
    """How far a candidate is from its reference at one inner tensor."""

    name: str
    op: str
    error: float
    diverges: bool = False
    """Whether this is the first divergence."""


def differences(got: Mapping[str, Array], want: Mapping[str, Array]) -> list[Difference]:
    """One entry for each tensor of `want`, by the plain measure. `Judge` decides whether outputs are right."""
    return [describe(name, got[name], expected, relative_error(got[name], expected)) for name, expected in want.items()]


def is_equal(got: Mapping[str, Any], want: Mapping[str, Any]) -> bool:
    """Whether two sets of results are exactly the same, with their sequences and maps."""
    ours, theirs = flattened(got), flattened(want)
    return ours.keys() == theirs.keys() and not any(found.error for found in differences(ours, theirs))


def describe(name: str, got: Array, want: Array, error: float) -> Difference:
    if np.shape(got) != np.shape(want):
        how = f"has the shape {show_shape(np.shape(got))}, not {show_shape(np.shape(want))}"
    elif np.asarray(want).dtype.kind in "OUS":
        how = "is not the same"
    elif math.isinf(error):
        how = "has NaN, infinite or non-zero values where the reference has not, or the other way round"
    else:
        how = f"is off by {error:.1e} of the largest value"
    return Difference(name, error, f"{name!r} {how}")


def flattened(results: Mapping[str, Any]) -> Arrays:
    """Sequences become arrays under names like `boxes.0`. A map gives its values, and its keys as `scores.keys`."""
    return {name: array for key, value in results.items() for name, array in _arrays_in(key, value)}


def _arrays_in(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    maps = value if isinstance(value, list) else [value]
    if maps and all(isinstance(item, dict) and item.keys() == maps[0].keys() for item in maps):
        keys = sorted(maps[0])
        yield f"{name}.keys", np.array([repr(key) for key in keys], object)
        yield name, np.array([[item[key] for key in keys] for item in maps])
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays_in(f"{name}.{index}", item)
    elif value is not None:
        yield name, np.asarray(value)
