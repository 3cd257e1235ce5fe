"""An array that reads no input, made at run time if it differs between the traces of one model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxport.graph import Array, Builder, Value
from onnxport_chainer.tracing.sizes import Size, Sizes, Varying, collapse, combine

_MOST_NUMBERS = 16
"""In an array of which each number is worked out from the sizes on its own, such as `[width, height] * 2`."""


def constant(
    b: Builder, sizes: Sizes, arrays: Sequence[Array], shape: Sequence[Size], name: str | None, source: Any
) -> Value:
    """`arrays` has one for each trace, or one for all. `source` is the `Varying` of their names in the first case."""
    steps = zip(shape, arrays[0].strides, strict=True)
    core = _corner(arrays[0], [size if step and isinstance(size, int) else 1 for size, step in steps])
    if len(arrays) == 1 or all(_repeats(array, core) for array in arrays):
        value = b.const(core, name=name)
        return value if core.shape == tuple(shape) else sizes.expand(b, value, shape, None)
    core = _corner(arrays[0], [math.gcd(*size.values) if isinstance(size, Varying) else size for size in shape])
    if all(_repeats(array, core) for array in arrays):
        counts = [combine(int.__floordiv__, size, period) for size, period in zip(shape, core.shape, strict=True)]
        dims = [sizes.dim(size, None) for size in shape]
        return b.op("Tile", b.const(core, name=name), sizes.vector(b, counts, None), shape=dims)
    made = _of_sizes(b, sizes, arrays, shape, source.axes) or _ramp(b, sizes, arrays, shape, source.axes)
    return sizes.expand(b, b.cast(made, core.dtype), shape, None) if made else source.refuse()


def _of_sizes(b: Builder, sizes: Sizes, arrays: Sequence[Array], shape: Sequence[Size], axes: Any) -> Value | None:
    """A few numbers that follow the sizes, repeated along the dynamic axes: the length of each sequence, say."""
    fixed = [size if isinstance(size, int) else 1 for size in shape]
    cores = [_corner(array, fixed) for array in arrays]
    if math.prod(fixed) > _MOST_NUMBERS or not all(map(_repeats, arrays, cores)):
        return None
    numbers = [collapse(column, axes) for column in zip(*(core.ravel().tolist() for core in cores), strict=True)]
    dtype = _working_type(arrays[0])
    return b.reshape(b.concat([b.unsqueeze(sizes.scalar(b, x, dtype), [0]) for x in numbers], 0), fixed)


def _ramp(b: Builder, sizes: Sizes, arrays: Sequence[Array], shape: Sequence[Size], axes: Any) -> Value | None:
    """An array that rises evenly along each axis, as a range does."""
    fits = [_slopes(array) for array in arrays]
    if not all(fits):
        return None
    start, *slopes = (collapse(column, axes) for column in zip(*fits, strict=True))
    dtype = _working_type(arrays[0])
    total = sizes.scalar(b, start, dtype)
    for axis, (size, slope) in enumerate(zip(shape, slopes, strict=True)):
        if slope != 0:
            places = b.align(b.positions(sizes.named(b, size, None), dtype), len(shape), axis)
            total = b.add(b.mul(places, sizes.scalar(b, slope, dtype)), total)
    return total


def _slopes(array: Array) -> list[float]:
    """The first value, and the step along each axis. Empty if they do not give the array."""
    if not array.size or array.dtype.kind == "b":
        return []
    wide = array.astype(np.float64)
    first = wide.flat[0]
    slopes = [(np.moveaxis(wide, axis, -1).flat[min(size, 2) - 1] - first) for axis, size in enumerate(array.shape)]
    indices: Sequence[Array] = np.indices(array.shape, sparse=True)
    made = first + sum(slope * index for slope, index in zip(slopes, indices, strict=True))
    is_alike = np.allclose(made, wide, rtol=1e-6 if array.dtype.kind == "f" else 0, atol=0)
    return [float(number) for number in (first, *slopes)] if is_alike else []


def _working_type(array: Array) -> np.dtype[Any]:
    return array.dtype if array.dtype.kind == "f" else np.dtype(np.int64)


def _corner(array: Array, shape: Sequence[int]) -> Array:
    index: Any = (*map(slice, shape), ...)
    corner: Array = array[index]
    return corner


def _repeats(array: Array, core: Array) -> bool:
    """Whether `array` is made of copies of `core`."""
    if not core.size:
        return False
    blocks = [n for size, period in zip(array.shape, core.shape, strict=True) for n in (size // period, period)]
    return bool((array.reshape(blocks) == core.reshape([n for period in core.shape for n in (1, period)])).all())
