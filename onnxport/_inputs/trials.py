"""Choosing the sizes and kinds of input on which a model is tried, and making those inputs."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from onnxport._base.conditions import SizeCondition
from onnxport._base.specs import BATCH, Arrays, TensorSpec, concrete, dynamic_axes, size_of
from onnxport._formats.onnx_file import input_specs, output_specs
from onnxport._inputs.made_up import Style, made_up_feed
from onnxport._inputs.roles import Role, guess_roles
from onnxport._inputs.sizes import resized, shapes_at, sizes_in
from onnxport._inputs.values import KINDS, Kind

_SEED = 20_180_131  # exporters trace with other seeds, so these inputs are always fresh
_COSTLY_WEIGHTS = 1e8
"""An image model with more bytes of weights takes seconds for each sample in its framework, so it gets fewer."""
_MOST_MEMORY = 1.5e9
_MOST_WORK = 2e10
"""Bytes of weights, times the growth of the input over the example's."""


@dataclass(frozen=True)
class Trial:
    sizes: Mapping[str, int]
    kinds: Sequence[Kind]
    axis: str | None = None
    """The dynamic axis that is not at its example size, if any."""
    is_spare: bool = False
    """It is tried only if the source refused the trial before it."""


@dataclass(kw_only=True)
class InputHints:
    """What an exporter knows that helps to choose the inputs on which its model is verified."""

    weights: Arrays = field(default_factory=dict)
    """Initializers kept out of `model`. They are streamed into the file, so views of a mapped file cost no memory."""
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


class Plan:
    """`sizes` has the example size of each dynamic axis."""

    def __init__(self, model: onnx.ModelProto, hints: InputHints, sizes: Mapping[str, int]) -> None:
        self.specs, self.sizes = input_specs(model), dict(sizes)
        self.roles = guess_roles(model.graph, self.specs) | dict(hints.roles)
        self._hints, self._outputs = hints, output_specs(model)
        self._weights = sum(array.nbytes for array in hints.weights.values())
        self._rng = np.random.default_rng(_SEED)

    def trials(self) -> Iterator[Trial]:
        """Those at sizes which the model accepts. The first is at the example sizes."""
        conditions = self._hints.conditions
        return (t for t in self._all_trials() if not t.axis or all(c.holds(t.sizes) for c in conditions))

    def _all_trials(self) -> Iterator[Trial]:
        """The example sizes, and other sizes of each dynamic axis, until every kind of sample has had a row."""
        is_costly = self._weights > _COSTLY_WEIGHTS and any(role.kind == "image" for role in self.roles.values())
        waiting: list[Kind] = ["normal", "large", "ties"] if is_costly else list(KINDS)
        batches = [size for size in (1, 3, 2) if size != self.sizes.get(BATCH)][: 1 if is_costly else 2]
        if is_costly and self.sizes.get(BATCH) == 1:
            batches = [2]

        def trial(axis: str | None = None, size: int = 0) -> Trial:
            sizes = self.sizes | ({axis: size} if axis else {})
            kinds = waiting[: self._rows(sizes)] or ["normal", "unit"]
            del waiting[: len(kinds)]
            return Trial(sizes, kinds, axis)

        yield trial() if self._rows(self.sizes) <= 2 else Trial(self.sizes, [waiting.pop(0), waiting.pop(0)])
        axes = dynamic_axes(self.specs)
        if BATCH in axes:
            yield from (trial(BATCH, size) for size in batches)
        while waiting:
            yield trial()
        for axis in axes:
            usual, spare = ([], None) if axis == BATCH else _other_sizes(self.sizes[axis])
            yield from (trial(axis, size) for size in usual)
            if spare:
                yield replace(trial(axis, spare), is_spare=True)
            tried = {self.sizes[axis], *usual, *(batches if axis == BATCH else ())}
            doubtful = [size for size in self._hints.doubtful_sizes.get(axis, ()) if size not in tried]
            yield from (trial(axis, size) for size in doubtful if self._is_affordable(axis, size))

    def untried(self) -> dict[str, int]:
        """For each axis, the least size at which the source is known to branch and that costs too much to try."""
        costly = {
            axis: [size for size in sizes if not self._is_affordable(axis, size)]
            for axis, sizes in self._hints.doubtful_sizes.items()
            if axis in self.sizes
        }
        return {axis: min(sizes) for axis, sizes in costly.items() if sizes}

    def largest_affordable(self, axis: str) -> int:
        return bisect_left(range(1 << 40), True, key=lambda size: not self._is_affordable(axis, size)) - 1

    def changed_axes(self, feed: Arrays) -> dict[str, int]:
        """The dynamic axes that a feed does not have at their example sizes."""
        return {axis: size for axis, size in sizes_in(feed, self.specs).items() if size != self.sizes[axis]}

    def _rows(self, sizes: Mapping[str, int]) -> int:
        return max(1, min((concrete(spec, sizes)[0] for spec in self.specs if spec.shape), default=1))

    def _is_affordable(self, axis: str, size: int) -> bool:
        """The estimate allows for inner tensors far larger than the inputs, and for attention along any axis."""
        sizes = self.sizes | {axis: size}
        growth = size / self.sizes[axis]
        attention = 0 if axis == BATCH else 64 * sizes.get(BATCH, 1) * size**2
        memory = 64 * _bytes(self.specs, sizes) + 4 * _bytes(self._outputs, sizes) + attention
        return growth <= 2 or (memory <= _MOST_MEMORY and self._weights * growth <= _MOST_WORK)

    def feed(self, trial: Trial, *, small_integers: bool = False, positive_floats: bool = False) -> Arrays:
        style = Style(trial.kinds, positive_floats, small_integers)
        return made_up_feed(self.specs, trial.sizes, self._rng, style, self.roles)

    def feeds(self, trial: Trial, real: Sequence[Arrays]) -> Iterator[Arrays]:
        """Inputs for a trial, from the hardest to the one that the source is likeliest to accept."""
        yield self.feed(trial)
        has_integers = any(np.dtype(spec.dtype).kind in "iu" and spec.name not in self.roles for spec in self.specs)
        if has_integers and not {"normal", "unit"}.issuperset(trial.kinds):
            yield self.feed(trial, small_integers=True)
        usable = (feed for feed in real if all(array.size for array in feed.values()))
        yield from (resized(feed, shapes_at(self.specs, trial.sizes)) for feed in itertools.islice(usable, 1))
        if any("float" in str(spec.dtype) for spec in self.specs):
            yield self.feed(trial, small_integers=True, positive_floats=True)
            yield self.feed(replace(trial, kinds=["unit"]), small_integers=True)


def _other_sizes(size: int) -> tuple[list[int], int | None]:
    """A larger size, an odd one, and one to try in its place if the source's strides do not allow odd sizes."""
    if size <= 2:
        return [other for other in (1, 3, 2) if other != size][:2], None
    if size >= 64:
        return [size + 32, (size - 22) | 1], size - 32
    return [size * 2, size - 1], None


def _bytes(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> int:
    return 4 * sum(math.prod(size_of(dim, sizes, default=8) for dim in spec.shape or ()) for spec in specs)
