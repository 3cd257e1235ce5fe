"""What an exporter knows that helps to verify its model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxport._base.conditions import SizeCondition
from onnxport._base.specs import Array, Arrays, TensorSpec
from onnxport._inputs.roles import Role
from onnxport._verify.reference import Reference


@dataclass(kw_only=True)
class Hints:
    """The part of a `Conversion` that verification reads."""

    weights: Arrays = field(default_factory=dict)
    """Initializers kept out of `model`. They are streamed into the file, so views of a mapped file cost no memory."""
    reference: Reference | None = None
    reference_hint: str = "Pass --expect IO.npz with inputs and outputs recorded from the source model."
    """How to get a reference, shown when there is none."""
    rounded: Sequence[str] = ()
    """Integer outputs cut from floats, such as pixels. A few of their values may be one step off, with a warning."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Example sizes of dynamic axes. `--dim` overrides them."""
    doubtful_sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Sizes of dynamic axes at which the exporter has reason to doubt its model. They are verified if affordable.

    From a size that is not, the model is made to fail.
    """
    conditions: Sequence[SizeCondition] = ()
    """What the source's code asked about the sizes as it was traced. The model is made to fail past such a bound."""
    states: Mapping[str, str] = field(default_factory=dict)
    """The inputs that carry state between calls and start as zeros, each with the output that gives its next value."""
    roles: Mapping[str, Role] = field(default_factory=dict)
    """What each input holds, where random numbers would not be valid."""
    sample: Callable[[TensorSpec, tuple[int, ...], np.random.Generator], Array | None] | None = None
    """Makes a valid test input of the given shape, or returns None to accept random numbers."""
