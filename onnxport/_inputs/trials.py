"""Choosing the sizes and kinds of input on which a model is tried, and making those inputs."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from onnxport._base.conditions import SizeCondition
from onnxport._base.dims import size_of
from onnxport._base.specs import BATCH, Arrays, concrete, divisor_of, dynamic_axes, scale_of
from onnxport._formats.onnx_file import input_specs, output_specs
from onnxport._inputs.made_up import Style, made_up_feed
from onnxport._inputs.roles import Role, guess_roles
from onnxport._inputs.sizes import batch_axes, resized, shapes_at, sizes_in
from onnxport._inputs.values import KINDS, Kind
from onnxport._inputs.variations import Variation, further_variations, photo_variations, usual_variations

_MILDER = "milder values"
_SEED = 20_180_131  # exporters trace with other seeds, so these inputs are always fresh
_COSTLY_WEIGHTS = 1e8
"""An image model with more bytes of weights takes seconds for each sample in its framework, so it gets fewer."""
_CHEAP_WEIGHTS, _CHEAP_VALUES = 5e6, 1 << 17
"""A model with fewer weights gets as many more samples as have this many values in their inputs and outputs."""
_MOST_SAMPLES, _MOST_REPEATS = 256, 8
_LONG_SIZES = (70, 320, 640)
"""Past the usual windows of a sequence. The larger ones also suit a network that needs multiples of its stride."""
_LONG_BYTES, _LONG_WORK = 4e6, 1e9
"""The most for a long size: the bytes of its inputs and outputs, and the number of weights times its growth."""
_MOST_MEMORY = 1.5e9
_MOST_WORK = 2e10
"""Bytes of weights, times the growth of the input over the example's."""


@dataclass(frozen=True)
class Trial:
    sizes: Mapping[str, int]
    kinds: Sequence[Kind]
    axis: str | None = None
    """The dynamic axis that is not at its example size, if any."""
    is_far: bool = False
    """Whether that size shows that the axis is free. A dense layer may allow nearer ones, through its strides."""
    is_spare: bool = False
    """It is tried only while the source has taken no far size of the axis."""
    variation: Variation | None = None

    @property
    def labels(self) -> list[str]:
        return [self.variation.label] if self.variation else [KINDS[kind] for kind in self.kinds]


class FreeAxes:
    """Which dynamic axes a model has taken at a size far from the example's."""

    def __init__(self) -> None:
        self._free: set[str] = set()
        self.pinned: dict[str, tuple[int, str]] = {}
        """The axes on which it refused every such size, each with the first of them and its error."""

    def needs(self, trial: Trial) -> bool:
        return not (trial.is_spare and trial.axis in self._free)

    def note(self, trial: Trial, error: str | None = None) -> None:
        if not (trial.axis and trial.is_far) or trial.axis in self._free:
            return
        if error is None:
            self._free.add(trial.axis)
            self.pinned.pop(trial.axis, None)
        else:
            self.pinned.setdefault(trial.axis, (trial.sizes[trial.axis], error))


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
    doubtful_points: Sequence[Mapping[str, int]] = ()
    """The same, for sizes that several axes must have together."""
    ranges: Mapping[str, range] = field(default_factory=dict)
    """The sizes that the source declares for an axis. No other is tried."""
    conditions: Sequence[SizeCondition] = ()
    """What the source's code asked about the sizes as it was traced. The model is made to fail past such a bound."""
    branches: Sequence[SizeCondition] = ()
    """Those of the conditions that verification takes the other way, for its messages."""
    states: Mapping[str, str] = field(default_factory=dict)
    """The inputs that carry state between calls and start as zeros, each with the output that gives its next value."""
    roles: Mapping[str, Role] = field(default_factory=dict)
    """What each input holds, where random numbers would not be valid."""


class Plan:
    """`sizes` has the example size of each dynamic axis."""

    def __init__(self, model: onnx.ModelProto, hints: InputHints, sizes: Mapping[str, int]) -> None:
        self.specs, self.sizes = input_specs(model), dict(sizes)
        self._guessed = guess_roles(model.graph, self.specs)
        self.roles = self._guessed | dict(hints.roles)
        self._hints, self._graph, self._outputs = hints, model.graph, output_specs(model)
        self._weights = sum(array.nbytes for array in hints.weights.values())
        self._weight_count = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
        self._is_costly = self._weights > _COSTLY_WEIGHTS and any(role.kind == "image" for role in self.roles.values())
        self._rng = np.random.default_rng(_SEED)

    def trials(self, *, brief: bool = False) -> Iterator[Trial]:
        """Those at sizes which the model accepts. The first is at the example sizes.

        With `brief`, those that only look for rare mistakes are left out.
        """
        more = () if brief else itertools.chain(self._long_sizes(), self._more_values())
        every = itertools.chain(self._all_trials(), more)
        return (trial for trial in every if not trial.axis or self.allows(trial.sizes))

    def allows(self, sizes: Mapping[str, int]) -> bool:
        is_in_range = all(sizes[axis] in span for axis, span in self._hints.ranges.items() if axis in sizes)
        return is_in_range and all(condition.holds(sizes) for condition in self._hints.conditions)

    def nearest(self, axis: str, size: int, step: int = 1) -> int:
        """The size that is in the axis's range, has whole parts, and is whole steps away from the example's."""
        usual, span = self.sizes[axis], self._hints.ranges.get(axis, range(1, 1 << 62))
        step = math.lcm(step, divisor_of(axis, self.specs))
        steps = math.ceil(abs(size - usual) / step) * (1 if size > usual else -1)
        return usual + step * min(max(steps, -((usual - span.start) // step)), (span.stop - 1 - usual) // step)

    def _sizes_near(self, axis: str, counts: Iterable[int]) -> list[int]:
        """Those other than the example's at which the inputs have about so many elements along the axis."""
        found = (self.nearest(axis, round(count / scale_of(axis, self.specs))) for count in counts)
        return [size for size in dict.fromkeys(found) if size != self.sizes[axis]]

    def _all_trials(self) -> Iterator[Trial]:
        """The example sizes, and other sizes of each dynamic axis, until every kind of sample has had a row."""
        waiting: list[Kind] = ["normal", "large", "ties"] if self._is_costly else list(KINDS)
        batches = [size for size in (1, 3, 2) if size != self.sizes.get(BATCH)][: 1 if self._is_costly else 2]
        if self._is_costly and self.sizes.get(BATCH) == 1:
            batches = [2]
        if BATCH in self._hints.ranges:
            batches = self._sizes_near(BATCH, [*batches, self.sizes[BATCH] + 1])

        def trial(axis: str | None = None, size: int = 0, *, is_spare: bool = False) -> Trial:
            sizes = self.sizes | ({axis: size} if axis else {})
            kinds = waiting[: self._rows(sizes)] or ["normal", "unit"]
            del waiting[: len(kinds)]
            usual = self.sizes.get(axis or "", size)
            is_far = axis is not None and (usual <= 2 or axis == BATCH or not usual / 2 < size < 2 * usual)
            is_far = is_far or axis in self._hints.ranges
            return Trial(sizes, kinds, axis, is_far, is_spare)

        yield trial() if self._rows(self.sizes) <= 2 else Trial(self.sizes, [waiting.pop(0), waiting.pop(0)])
        axes = dynamic_axes(self.specs)
        if BATCH in axes:
            yield from (trial(BATCH, size) for size in batches)
        while waiting:
            yield trial()
        for axis in axes:
            others = _other_sizes(self.sizes[axis] * scale_of(axis, self.specs))
            usual, spare = (self._sizes_near(axis, counts if axis != BATCH else ()) for counts in others)
            yield from (trial(axis, size) for size in usual)
            yield from (trial(axis, size, is_spare=True) for size in spare)
            tried = {self.sizes[axis], *usual, *(batches if axis == BATCH else ())}
            doubtful = dict.fromkeys(self.nearest(axis, size) for size in self._hints.doubtful_sizes.get(axis, ()))
            yield from (trial(axis, n) for n in doubtful if n not in tried and self._is_affordable(axis, n))
        for point in self._hints.doubtful_points:
            if changed := [axis for axis in self.sizes if point.get(axis, self.sizes[axis]) != self.sizes[axis]]:
                yield Trial(self.sizes | {axis: point[axis] for axis in changed}, ["normal", "unit"], changed[0])

    def _long_sizes(self) -> Iterator[Trial]:
        axes = () if self._is_costly else dynamic_axes(self.specs)
        for axis, size in [(name, size) for name in axes for size in self._sizes_near(name, _LONG_SIZES)]:
            sizes, growth = self.sizes | {axis: size}, size / self.sizes[axis]
            is_cheap = self._bytes(sizes, 1, 1) <= _LONG_BYTES and self._weight_count * growth <= _LONG_WORK
            if is_cheap and growth > 2 and axis not in batch_axes(self.specs):
                yield Trial(sizes, ["normal", "unit"], axis)

    def _more_values(self) -> Iterator[Trial]:
        """Other ranges of values, and many more samples, since a label shows a mistake only now and then."""
        guessed = (name for name, role in self._guessed.items() if role.kind == "index")
        indices = [name for name in guessed if name not in self._hints.roles]
        variations = list(usual_variations(self._graph, self.specs, self.sizes, self.roles, indices))
        variations += () if self._is_costly else photo_variations(self.specs, self.roles)
        yield from (Trial(self.sizes, ["normal"], variation=variation) for variation in variations)
        yield from self._many_samples(list(KINDS), None, _MOST_REPEATS)
        yield from self._many_samples(["normal"], None, _MOST_REPEATS * (8 if self._gives_few_values() else 1))
        for variation in variations:
            yield from self._many_samples(["normal"], variation, _MOST_REPEATS)

    def further_trials(self) -> Iterator[Trial]:
        """For a model whose results have proved nothing so far."""
        for variation in further_variations(self._graph, self.specs, self.roles):
            yield Trial(self.sizes, ["normal"], variation=variation)
            yield from self._many_samples(["normal"], variation, 0)

    def _many_samples(self, kinds: Sequence[Kind], variation: Variation | None, repeats: int) -> Iterator[Trial]:
        """For a small model only: one large batch or, if its batch is fixed, several runs."""
        is_flat = all(len(spec.shape or ()) < 2 for spec in self.specs)  # one number for each sample
        batch = next((a for a in (dynamic_axes if is_flat else batch_axes)(self.specs) if a in self.sizes), None)
        rows = self._rows(self.sizes)
        count = min(_MOST_SAMPLES, 4 * _CHEAP_VALUES * rows // self._bytes(self.sizes, 1, 1))
        count *= self._weight_count <= _CHEAP_WEIGHTS
        if batch and count >= 4 * self.sizes[batch]:
            sizes = self.sizes | {batch: self.nearest(batch, count)}
            if self.allows(sizes):
                yield Trial(sizes, kinds, batch, variation=variation)
        for index in range(0 if batch else min(repeats, count // rows)):
            yield Trial(self.sizes, [kinds[index % len(kinds)]], variation=variation)

    def _gives_few_values(self) -> bool:
        """Whether some output may be labels or flags, which Caffe, CNTK and MXNet give as floats."""
        counts = (math.prod(size_of(dim, self.sizes, default=8) for dim in spec.shape or ()) for spec in self._outputs)
        return any("float" not in str(spec.dtype) for spec in self._outputs) or min(counts, default=0) <= 2

    def untried(self) -> dict[str, int]:
        """For each axis, the least size at which the source is known to branch and that costs too much to try."""
        costly = {
            axis: [size for size in sizes if not self._is_affordable(axis, size)]
            for axis, sizes in self._hints.doubtful_sizes.items()
            if axis in self.sizes
        }
        return {axis: min(sizes) for axis, sizes in costly.items() if sizes}

    def can_afford(self, sizes: Mapping[str, int]) -> bool:
        growth = math.prod(size / self.sizes[axis] for axis, size in sizes.items())
        return growth <= 2 or (self._bytes(sizes, 64, 4) <= _MOST_MEMORY and self._weights * growth <= _MOST_WORK)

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
        memory = self._bytes(sizes, 64, 4) + attention
        return growth <= 2 or (memory <= _MOST_MEMORY and self._weights * growth <= _MOST_WORK)

    def _bytes(self, sizes: Mapping[str, int], of_inputs: int, of_outputs: int) -> int:
        """A multiple of the inputs' size, plus one of the outputs'."""
        sides = [(of_inputs, spec) for spec in self.specs] + [(of_outputs, spec) for spec in self._outputs]
        counts = (times * math.prod(size_of(dim, sizes, default=8) for dim in s.shape or ()) for times, s in sides)
        return max(1, 4 * sum(counts))

    def feed(self, trial: Trial, *, small_integers: bool = False, positive_floats: bool = False) -> Arrays:
        style = Style(trial.kinds, positive_floats, small_integers)
        feed = made_up_feed(self.specs, trial.sizes, self._rng, style, self.roles)
        return trial.variation.of(feed) if trial.variation else feed

    def cut_from(self, real: Sequence[Arrays], trial: Trial) -> Iterator[tuple[str, Arrays]]:
        """The first of the user's inputs that is not empty, cut or repeated to the trial's sizes, with its label."""
        for feed in itertools.islice((feed for feed in real if all(array.size for array in feed.values())), 1):
            yield "your data at other sizes", resized(feed, shapes_at(self.specs, trial.sizes))

    def feeds(self, trial: Trial, real: Sequence[Arrays]) -> Iterator[tuple[str | None, Arrays]]:
        """Inputs for a trial, from the hardest to the one that the source is likeliest to accept.

        Each comes with its label, if that is not the trial's.
        """
        yield None, self.feed(trial)
        has_integers = any(np.dtype(spec.dtype).kind in "iu" and spec.name not in self.roles for spec in self.specs)
        if has_integers and not {"normal", "unit"}.issuperset(trial.kinds):
            yield _MILDER, self.feed(trial, small_integers=True)
        has_floats = any("float" in str(spec.dtype) for spec in self.specs)
        if not trial.variation:
            yield from self.cut_from(real, trial)
        if has_floats:
            yield _MILDER, self.feed(trial, small_integers=True, positive_floats=True)
        for kind in ("signed", "unit") if has_floats and not trial.variation else ():
            yield _MILDER, self.feed(replace(trial, kinds=[kind]), small_integers=True)


def _other_sizes(size: int) -> tuple[list[int], list[int]]:
    """A larger size and an odd one, of which one is far. Then those to try if the source refuses the far one."""
    if size <= 2:
        return [other for other in (1, 3, 2) if other != size][:2], []
    if size >= 64:
        return [size + 32, (size // 2 - 1) | 1], [(size - 22) | 1, size // 64 * 32, size * 2]
    return [size * 2, size - 1], [size // 2]
