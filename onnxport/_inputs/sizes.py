"""The sizes of a model's dynamic axes: choosing them, reading them from a feed, and changing a feed's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onnxport._base.dims import axes_in, solve
from onnxport._base.limits import require_size
from onnxport._base.problems import UsageError, listing
from onnxport._base.specs import Array, Arrays, TensorSpec, concrete, dynamic_axes, example_sizes
from onnxport._formats.metadata import Metadata


def chosen_sizes(specs: Sequence[TensorSpec], metadata: Metadata, dims: Mapping[str, int]) -> dict[str, int]:
    """The example size of each dynamic axis. A nameless axis is called INPUT.POSITION in `dims`."""
    axes = {axis.removeprefix("?"): axis for axis in dynamic_axes(specs)}
    for axis, size in dims.items():
        if axis not in axes:
            raise UsageError("bad_dim", f"--dim {axis}: the model's dynamic axes are {listing(axes) or 'none'}.")
        if size < 1:
            raise UsageError("bad_dim", f"--dim {axis} takes a positive size, not {size}.")
    if shapeless := [spec.name for spec in specs if spec.shape is None and spec.dtype]:
        raise UsageError("missing_shape", f"the input {shapeless[0]!r} declares no shape. Pass an array with --data.")
    stored = {axis: size for axis, size in metadata.sizes.items() if axis in axes.values()}
    return example_sizes(specs, stored | {axes[axis]: size for axis, size in dims.items()})


def shapes_at(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """The shape of each input at these sizes. Raises if one would be too large to allocate."""
    shapes = {str(spec.name): concrete(spec, sizes) for spec in specs}
    for name, shape in shapes.items():
        require_size(shape, f"the test input {name!r}")
    return shapes


def batch_axes(specs: Sequence[TensorSpec]) -> list[str]:
    """The dynamic axes that have `batch` in their names, or else the first axes."""
    named = [axis for axis in dynamic_axes(specs) if "batch" in axis.lower() and not axis.startswith("?")]
    firsts = [spec.shape[0] for spec in specs if spec.shape and len(spec.shape) > 1]
    return named or [axis for axis in dict.fromkeys(firsts) if isinstance(axis, str)]


def batch_positions(specs: Sequence[TensorSpec]) -> dict[str, int]:
    """Where the inputs have their dynamic batch axis."""
    names = batch_axes(specs)
    found = {str(s.name): s.shape.index(name) for s in specs for name in names if s.shape and name in s.shape}
    for spec in (spec for spec in specs if found and spec.name not in found):  # a recurrent state has it second
        nameless = [axis for axis, dim in enumerate(spec.shape or ()) if str(dim).startswith("?")]
        found |= {str(spec.name): axis for axis in nameless[:1]}
    return found


def rows_in(feed: Arrays, axes: Mapping[str, int]) -> int:
    """How many samples a feed holds. `axes` are the `batch_positions`."""
    sizes = [feed[name].shape[axis] for name, axis in axes.items()]
    sizes = sizes or [array.shape[0] for array in feed.values() if getattr(array, "ndim", 0) > 1]
    return max(1, sizes[0]) if len(set(sizes)) == 1 else 1


def sizes_in(feed: Arrays, specs: Sequence[TensorSpec]) -> dict[str, int]:
    """The size that a feed gives each dynamic axis."""
    pairs = [pair for s in specs if s.shape for pair in zip(s.shape, feed[str(s.name)].shape, strict=False)]
    pairs.sort(key=lambda pair: pair[0] in axes_in(pair[0]))  # an axis that stands alone has the last word
    found = {axis: value for dim, size in pairs for axis, value in solve(dim, size).items()}
    return {axis: found[axis] for axis in dynamic_axes(specs) if axis in found}


def least_step(known: int, takes: Callable[[int], bool], least: int = 1) -> int:
    """The least step by which a model lets an axis grow. It is a multiple of `least`, and divides the `known` one."""
    if known == least or takes(least):
        return least
    step, rest, prime = known, known // least, 2
    while rest > 1:
        is_needed = False
        while rest % prime == 0:
            rest //= prime
            is_needed = is_needed or step // prime == least or not takes(step // prime)
            step //= 1 if is_needed else prime
        prime += 1
    return step


def resized(feed: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]], window: int = 0) -> dict[str, Array]:
    """Inputs at other sizes: each axis is cut short, or repeats itself. A later `window` takes the next stretch."""
    made = {}
    for name, shape in shapes.items():
        sizes = zip(shape, feed[name].shape, strict=True)
        indices = [(np.arange(new) + window * new) % old for new, old in sizes]
        made[name] = np.asarray(feed[name][np.ix_(*indices)], order="C")
    return made
