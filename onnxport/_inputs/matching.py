"""Matching the user's arrays to a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from onnxport._base.dims import allows
from onnxport._base.job import Sample
from onnxport._base.problems import Problem, StrPath, UsageError, listing
from onnxport._base.specs import Array, Arrays, TensorSpec, concrete, example_sizes, show_shape
from onnxport._formats.arrays import POSITION
from onnxport._inputs.sizes import sizes_in


def by_name(arrays: Mapping[str, Array], names: Sequence[str]) -> Arrays:
    """The arrays that go by these names. A lone array needs no matching name, and nameless ones go in order."""
    is_nameless = all(name.startswith((POSITION, "arr_")) and name not in names for name in arrays)
    if len(arrays) == len(names) and (len(names) == 1 or is_nameless):
        return dict(zip(names, arrays.values(), strict=True))
    return {name: arrays[name] for name in names if name in arrays}


def for_inputs(arrays: Mapping[str, Array], specs: Sequence[TensorSpec]) -> Arrays:
    """Like `by_name`. A lone input also takes the one array that has its shape, such as photos beside their classes."""
    found = by_name(arrays, [str(spec.name) for spec in specs])
    if found or len(specs) != 1 or (shape := specs[0].shape) is None:
        return found
    fitting = [array for array in arrays.values() if array.ndim and _fits(array.shape[1:], shape[1:])]
    return {str(specs[0].name): fitting[0]} if len(fitting) == 1 else {}


def _fits(sizes: Sequence[int], shape: Sequence[int | str]) -> bool:
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(allows(dim, size) for size, dim in pairs)


def unused_arrays(samples: Sequence[Sample], specs: Sequence[TensorSpec]) -> list[Problem]:
    """A warning for each file with more in it than the model takes."""
    warnings = {}
    for sample in samples:
        used = for_inputs(sample.arrays, specs).values()
        spare = [name for name, array in sample.arrays.items() if not any(array is other for other in used)]
        if used and (spare or sample.others):
            message = f"the model does not take {listing([*spare, *sample.others])}, so that was left out."
            warnings[sample.file or sample.name] = Problem("unused_arrays", message, sample.file)
    return list(warnings.values())


def with_zeros(feed: Arrays, specs: Sequence[TensorSpec]) -> Arrays:
    """The feed, with zeros of a fitting shape for each input that it lacks."""
    sizes = example_sizes(specs, sizes_in(feed, [spec for spec in specs if spec.name in feed]))
    return feed | {str(s.name): np.zeros(concrete(s, sizes), s.dtype) for s in specs if s.name not in feed}


def fitted(arrays: Mapping[str, Array], specs: Sequence[TensorSpec], file: StrPath) -> Arrays:
    """The array for each input, which must fit its shape."""
    found = for_inputs(arrays, specs)
    for spec in specs:
        name = str(spec.name)
        if name not in found:
            message = f"has no array for the input {name!r}, only for {listing(arrays) or 'none'}. Add 'in/{name}'"
            message += "." if spec.shape is None else f", of the shape {show_shape(spec.shape)}."
            raise UsageError("data_does_not_fit", message, file=file)
        if spec.shape is not None and not _fits(found[name].shape, spec.shape):
            message = (
                f"the array for {name!r} is {show_shape(found[name].shape)}, but the model takes"
                f" {show_shape(spec.shape)}. Pass data of that shape, or export with an --input that fits."
            )
            raise UsageError("data_does_not_fit", message, file=file)
    return found


def feed_from(
    arrays: Mapping[str, Array], specs: Sequence[TensorSpec], file: StrPath, states: Collection[str] = ()
) -> Arrays:
    """A model's feed from the user's arrays, which must fit its shapes. They are cast to its types.

    The `states` may be left out, and are then zeros, as at the model's first call.
    """
    given = [spec for spec in specs if spec.name not in states or spec.name in arrays]
    found, feed = fitted(arrays, given, file), {}
    for spec in given:
        name, array = str(spec.name), found[str(spec.name)]
        feed[name] = array.astype(spec.dtype or array.dtype.name, order="C", copy=False)
        if feed[name].dtype.kind in "biu" and not np.array_equal(feed[name], array):
            message = f"the array for {name!r} has values that are not {spec.dtype}. Save it as {spec.dtype}."
            raise UsageError("data_does_not_fit", message, file=file)
    return with_zeros(feed, specs) if states else feed
