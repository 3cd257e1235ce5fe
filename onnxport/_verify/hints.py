"""What an exporter knows that helps to verify its model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxport._inputs.trials import InputHints
from onnxport._verify.reference import Reference


@dataclass(kw_only=True)
class Hints(InputHints):
    """The part of a `Conversion` that verification reads."""

    reference: Reference | None = None
    reference_hint: str = "Pass --expect IO.npz with inputs and outputs recorded from the source model."
    """How to get a reference, shown when there is none."""
    rounded: Sequence[str] = ()
    """Integer outputs cut from floats, such as pixels. A few of their values may be one step off, with a warning."""
