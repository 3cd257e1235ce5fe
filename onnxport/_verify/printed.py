"""Recordings that were saved with less precision than the model has, such as numbers copied from a log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array


@dataclass(frozen=True)
class Printing:
    description: str
    steps: Array
    """For each place, the distance to the next value that could have been recorded."""

    def undone(self, got: Array, want: Array) -> Array:
        """The values nearest to `got` that round to the recording."""
        with np.errstate(invalid="ignore"):
            nearest = np.clip(got, want - self.steps / 2, want + self.steps / 2)
        return np.where(np.isfinite(want) & np.isfinite(got), nearest, want).astype(got.dtype)


def printing_of(got: Array, want: Array) -> Printing | None:
    """The coarsest precision that every recorded value has, and that the model's own values have not."""
    if got.shape != want.shape or got.dtype.kind != "f" or want.dtype.kind != "f":
        return None
    ours, theirs = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (got, want))
    if want.dtype != np.float16 and _on_grid(theirs, np.asarray(0.25)):  # whole numbers and halves are likelier exact
        return None
    found = [
        printing
        for printing, own in zip(_printings(theirs), _printings(ours), strict=True)
        if _on_grid(theirs, printing.steps) and not _on_grid(ours, own.steps)
    ]
    return max(found, key=lambda printing: float(printing.steps.mean()), default=None)


def _printings(values: Array) -> Iterator[Printing]:
    for count in range(1, 9):
        yield Printing(f"{count} decimal{'s' * (count > 1)}", np.asarray(10.0**-count))
    with np.errstate(divide="ignore"):
        digit, bit = np.floor(np.log10(np.abs(values) * (1 + 1e-7))), np.floor(np.log2(np.abs(values)))
    for count in range(3, 6):
        yield Printing(f"{count} significant digits", 10.0 ** (digit + 1 - count))
    yield Printing("float16", 2.0 ** (np.maximum(bit, -14) - 10))


def _on_grid(values: Array, steps: Array) -> bool:
    multiples = values / np.where(steps > 0, steps, 1)
    return bool((np.abs(multiples - np.round(multiples)) <= 1e-7 * np.abs(multiples)).all())
