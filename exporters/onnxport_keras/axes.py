"""Naming the axes that a file leaves open. Keras does not say whether those of two inputs must have the same size."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from onnxport.graph import BATCH, Dim
from onnxport.plugin import SourceInput, TensorSpec

_WORDS = {2: ["steps"], 3: ["steps", "features"], 4: ["height", "width", "channels"]}
_WORDS[5] = ["depth", *_WORDS[4]]
_USUAL, _OTHER = 64, 96
_MOST_TRIALS = 64


def named_axes(shape: Sequence[int | None], are_channels_first: bool) -> tuple[Dim, ...]:
    words = _WORDS.get(len(shape), [f"axis{number}" for number in range(1, len(shape))])
    words = [words[-1], *words[:-1]] if are_channels_first and len(shape) > 2 else words
    return tuple(name if size is None else size for size, name in zip(shape, [BATCH, *words], strict=True))


def told_apart(inputs: Sequence[SourceInput], fits: Callable[[list[TensorSpec]], bool]) -> list[SourceInput]:
    """Inputs keep the same names for their open axes only if the model does not fit when their sizes differ."""
    left = [item.name for item in inputs if any(isinstance(size, str) for size in (item.shape or ())[1:])]
    if len(left) < 2:
        return list(inputs)

    def fits_with(changed: Collection[str]) -> bool:
        return fits([_at_size(item, _OTHER if item.name in changed else _USUAL) for item in inputs])

    leaders: dict[str, str] = {}
    groups = (group for count in range(1, len(left) + 1) for group in itertools.combinations(left, count))
    for group in itertools.islice(groups, _MOST_TRIALS):
        if leaders.keys().isdisjoint(group) and fits_with(group):
            leaders |= dict.fromkeys(group, group[0])
    if len(leaders) == len(left) and len(set(leaders.values())) == 1:
        return list(inputs)
    return [_prefixed(item, leaders.get(item.name, item.name)) for item in inputs]


def _at_size(item: SourceInput, size: int) -> TensorSpec:
    shape = item.shape and tuple(2 if dim == BATCH else size if isinstance(dim, str) else dim for dim in item.shape)
    return TensorSpec(item.name, shape, item.dtype)


def _prefixed(item: SourceInput, leader: str) -> SourceInput:
    if not item.shape:
        return item
    prefix = re.sub(r"^(?=\d)|\W", "_", leader)
    sizes = [f"{prefix}_{size}" if isinstance(size, str) else size for size in item.shape[1:]]
    return replace(item, shape=(item.shape[0], *sizes), dynamic_shape=(BATCH, *sizes))
