"""Builder layer: operators that move data. Constants are folded, and steps that change nothing are left out."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx
from numpy.typing import DTypeLike

from onnxport._base.dims import Dim
from onnxport._base.limits import require_size
from onnxport._base.specs import Array, show_shape
from onnxport.graph._base import GraphBase
from onnxport.graph._values import InvalidNode, Unsupported, Value, WrongSize, require_choice

Padding = Literal["constant", "reflect", "edge", "symmetric", "wrap"]
_END = 2**63 - 1
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


class Shaping(GraphBase):
    def folded(self, source: Value, array: Array) -> Value:
        """A constant derived from `source`, under its name."""
        return self.const(array, name=source.name)

    def shape_tensor(self, dims: Sequence[Dim]) -> Value:
        """The sizes as an int64 vector. Named axes are read at run time."""
        parts = []
        for fixed, group in itertools.groupby(dims, lambda dim: isinstance(dim, int)):
            if fixed:
                parts.append(self.ints([int(dim) for dim in group]))
                continue
            for dim in group:
                if dim in self._computed_sizes:
                    parts.append(self._computed_sizes[str(dim)])
                    continue
                value, axis = self._axes[str(dim)]
                parts.append(self.op("Gather", self.op("Shape", value), self.ints([axis]), axis=0))
        return self.concat(parts, 0) if parts else self.ints([])

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        """`dims` holds sizes, axis names taken from any value's shape, and at most one -1."""
        if tuple(dims) == x.shape or (list(dims) == [-1] and x.rank == 1):
            return x
        shape = _resolve(x, dims)
        if x.is_constant:
            return x if shape == list(x.shape) else self.folded(x, x.array.reshape([int(d or 0) for d in shape]))
        while shape != list(x.shape) and x._producer and x._producer.op_type in _RESHAPES and x._producer.inputs[0]:
            x = x._producer.inputs[0]
        if shape == list(x.shape):
            return x
        if len(shape) == 2 and x.rank > 1 and shape[0] == x.shape[0]:
            return self.op("Flatten", x, axis=1, shape=shape)
        target: list[Dim] = [-1 if dim is None else dim for dim in shape]
        for axis, dim in enumerate(target):
            if isinstance(dim, str) and axis < x.rank and x.shape[axis] == dim:
                target[axis] = 0
        named = [axis for axis, dim in enumerate(target) if isinstance(dim, str)]
        if named and -1 not in target:
            target[named[0]] = -1
        return self.op("Reshape", x, self.shape_tensor(target), shape=shape)

    def flatten(self, x: Value, axis: int = 1) -> Value:
        """A matrix whose rows run over the axes before `axis`."""
        axis = axis if axis == x.rank else x.axis(axis)
        for index, side in ((1, x.shape[axis:]), (0, x.shape[:axis])):
            if len(side) == 1 or all(isinstance(dim, int) for dim in side):
                size = side[0] if len(side) == 1 else math.prod(map(int, side))
                return self.reshape(x, [-1, size] if index else [size, -1])
        return self.op("Flatten", x, axis=axis)

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        gone = sorted({x.axis(axis) for axis in axes})
        if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in gone):
            raise InvalidNode(f"cannot remove the axes {gone} of {x}")
        return self._with_axes("Squeeze", x, gone, [dim for axis, dim in enumerate(x.shape) if axis not in gone])

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """`axes` are positions in the result."""
        rank = x.rank + len(axes)
        new = sorted({axis % rank for axis in axes if -rank <= axis < rank})
        if len(new) != len(axes):
            raise InvalidNode(f"cannot insert the axes {list(axes)} into {x}")
        old = iter(x.shape)
        return self._with_axes("Unsqueeze", x, new, [1 if axis in new else next(old) for axis in range(rank)])

    def _with_axes(self, op_type: str, x: Value, axes: list[int], shape: list[Dim]) -> Value:
        if not axes or x.is_constant:
            return self.reshape(x, shape)
        source = x._producer.inputs[0] if x._producer and x._producer.op_type in _RESHAPES else None
        if source and list(source.shape) == shape:
            return source
        return self.op(op_type, x, axes=axes) if self.opset < 13 else self.op(op_type, x, self.ints(axes))

    def align(self, y: Value, rank: int, axis: int) -> Value:
        """Add trailing axes so that `y` broadcasts from `axis` of a tensor of this rank: per-channel values."""
        if axis < 0 or axis + y.rank > rank:
            raise InvalidNode(f"{y} does not fit at axis {axis} of a tensor with {rank} axes")
        return y if y.rank == 0 else self.unsqueeze(y, range(y.rank, rank - axis))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = [x.axis(axis) for axis in order]
        if sorted(order) != list(range(x.rank)):
            raise InvalidNode(f"{order} is not an order of the axes of {x}")
        if x._producer and x._producer.op_type == "Transpose" and x._producer.inputs[0]:
            earlier = x._producer.attributes[0].ints
            x, order = x._producer.inputs[0], [earlier[axis] for axis in order]
        if order == sorted(order):
            return x
        if x.is_constant:
            return self.folded(x, x.array.transpose(order))
        if (key := (self._body, x, tuple(order))) not in self._transposed:
            self._transposed[key] = self.op("Transpose", x, perm=order)
        return self._transposed[key]

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != x.axis(source)]
        order.insert(x.axis(destination), x.axis(source))
        return self.transpose(x, order)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        wanted = np.dtype(dtype)
        if not x.known:
            return self.unknown(wanted)
        if x.dtype == wanted:
            return x
        if x.is_constant:
            return self.folded(x, x.array.astype(wanted))
        return self.op("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(wanted))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise InvalidNode("there is nothing to join")
        if len(parts) == 1:
            return parts[0]
        axis = parts[0].axis(axis)
        joined = self.op("Concat", *parts, axis=axis)
        if all(part.is_constant for part in parts):
            require_size(joined.sizes(), "a joined constant")
            return self.const(np.concatenate([part.array for part in parts], axis))
        return joined

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        axis = x.axis(axis)
        if min(sizes, default=-1) < 0 or (isinstance(x.shape[axis], int) and sum(sizes) != x.shape[axis]):
            raise InvalidNode(f"axis {axis} of {x} cannot be split into {list(sizes)}")
        if len(sizes) == 1:
            return [x]
        if x.is_constant:
            return [self.folded(x, part) for part in np.split(x.array, np.cumsum(sizes)[:-1], axis)]
        shapes = [[*x.shape[:axis], size, *x.shape[axis + 1 :]] for size in sizes]
        if self.opset < 13:
            return self.multi("Split", len(sizes), x, axis=axis, split=sizes, shapes=shapes)
        return self.multi("Split", len(sizes), x, self.ints(sizes), axis=axis, shapes=shapes)

    def slice(self, x: Value, cuts: dict[int, slice], *, shape: Sequence[Dim] | None = None) -> Value:
        """Python slices, by axis. `shape` names the result's dynamic sizes, where the caller knows them."""
        dims: list[Dim | None] = list(x.shape)
        kept: dict[int, tuple[int, int, int]] = {}
        for index, cut in cuts.items():
            axis, step = x.axis(index), 1 if cut.step is None else cut.step
            size = x.shape[axis]
            if step == 0:
                raise InvalidNode("a slice has a step of 0")
            if isinstance(size, int):
                taken = range(size)[cut]
                if taken != range(size):
                    dims[axis] = len(taken)
                    kept[axis] = (taken.start, taken.stop if taken.stop >= 0 else -_END, step) if taken else (0, 0, 1)
            else:
                start = cut.start if cut.start is not None else 0 if step > 0 else -1
                stop = cut.stop if cut.stop is not None else _END if step > 0 else -_END
                if (start, stop, step) != (0, _END, 1):
                    single = (start, stop, step) in ((0, 1, 1), (-1, _END, 1))
                    dims[axis] = size if (start, stop, step) == (-1, -_END, -1) else 1 if single else None
                    kept[axis] = (start, stop, step)
        if kept and x.is_constant:
            return self.folded(x, x.array[tuple(slice(*kept.get(axis, (None,))) for axis in range(x.rank))])
        if self.opset < 10:  # Slice has no steps yet
            for axis in [axis for axis, cut in kept.items() if cut[2] != 1]:
                if isinstance(x.shape[axis], str):
                    self.require_opset(10, "a strided slice of a dynamic axis")
                require_size([x.size(axis)], "a sliced axis")
                x = self.gather(x, self.ints(range(x.size(axis))[slice(*kept.pop(axis))]), axis)
        if not kept:
            return x
        starts, ends, steps = zip(*kept.values(), strict=True)
        if self.opset < 10:
            return self.op("Slice", x, starts=starts, ends=ends, axes=list(kept), shape=shape or dims)
        strides = None if set(steps) == {1} else self.ints(steps)
        return self.op(
            "Slice", x, self.ints(starts), self.ints(ends), self.ints(list(kept)), strides, shape=shape or dims
        )

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        if indices.dtype not in (np.int32, np.int64):
            indices = self.cast(indices, np.int64)
        return self.op("Gather", x, indices, axis=x.axis(axis))

    def pad(
        self,
        x: Value,
        begin: Sequence[int],
        end: Sequence[int],
        mode: Padding = "constant",
        value: float = 0.0,
    ) -> Value:
        """Pad the last `len(begin)` axes as numpy does. A negative amount crops."""
        require_choice(mode, Padding)
        if not len(begin) == len(end) <= x.rank:
            raise InvalidNode(f"the padding {list(begin)}, {list(end)} does not fit {x}")
        sides = dict(enumerate(zip(begin, end, strict=True), x.rank - len(begin)))
        x = self.slice(x, {axis: slice(max(-low, 0), min(high, 0) or None) for axis, (low, high) in sides.items()})
        sides = {axis: (max(low, 0), max(high, 0)) for axis, (low, high) in sides.items() if max(low, high) > 0}
        if not sides:
            return x
        if mode != "constant" and 0 in x.shape:
            raise InvalidNode(f"nothing is left of {x} to pad")
        too_wide = any(isinstance(n := x.shape[axis], int) and max(side) >= n for axis, side in sides.items())
        if mode in ("symmetric", "wrap") or (mode == "reflect" and too_wide):
            for axis, side in sides.items():
                require_size([x.size(axis) + sum(side)], "a padded axis")
                x = self.gather(x, self.const(np.pad(np.arange(x.size(axis)), side, mode), np.int64), axis)
            return x
        pads = [sides.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
        filled = mode == "constant" and value != 0
        if self.opset < 11:
            return self.op("Pad", x, pads=pads, mode=mode, value=value if filled else None)
        return self.op("Pad", x, self.ints(pads), self.const(value, x.dtype) if filled else None, mode=mode)

    def expand(self, x: Value, dims: Sequence[Dim]) -> Value:
        """Broadcast to exactly `dims`."""
        if tuple(dims) == x.shape:
            return x
        old = (1,) * (len(dims) - x.rank) + x.shape
        if len(old) != len(dims):
            raise InvalidNode(f"{x} does not broadcast to {show_shape(dims)}")
        target = [1 if have == want else want for have, want in zip(old, dims, strict=True)]
        return self.op("Expand", x, self.shape_tensor(target), shape=dims)

    def full(self, dims: Sequence[Dim], value: float, dtype: DTypeLike = np.float32) -> Value:
        """A tensor of one value; a constant if every size is fixed."""
        sizes = [dim for dim in dims if isinstance(dim, int)]
        if len(sizes) < len(dims):
            return self.op("ConstantOfShape", self.shape_tensor(dims), value=np.full(1, value, dtype), shape=dims)
        require_size(sizes, f"a fill in layer {self.layer!r}")
        return self.const(np.broadcast_to(np.asarray(value, dtype), sizes))

    def tile(self, x: Value, repeats: Sequence[int]) -> Value:
        if len(repeats) != x.rank:
            raise InvalidNode(f"the repeats {list(repeats)} do not fit {x}")
        shape = [d * n if isinstance(d, int) else d if n == 1 else None for d, n in zip(x.shape, repeats, strict=True)]
        return x if set(repeats) <= {1} else self.op("Tile", x, self.ints(repeats), shape=shape)

    def shuffle_channels(self, x: Value, groups: int) -> Value:
        if groups < 1 or x.size(1) % groups:
            raise InvalidNode(f"the channels of {x} do not divide into {groups} groups")
        grouped = self.reshape(x, [x.shape[0], groups, x.size(1) // groups, *x.shape[2:]])
        return self.reshape(self.move_axis(grouped, 1, 2), x.shape)


def _resolve(x: Value, dims: Sequence[Dim]) -> list[Dim | None]:
    """The shape that reshaping `x` gives, with -1 worked out where it can be. Raises if the sizes cannot agree."""
    fault = InvalidNode(f"{x} cannot be reshaped to {show_shape(dims)}")
    given = [dim for dim in dims if dim != -1]
    if len(dims) - len(given) > 1 or any(isinstance(dim, int) and dim < 0 for dim in given):
        raise fault
    have, want = (math.prod(dim for dim in shape if isinstance(dim, int)) for shape in (x.shape, given))
    ours, theirs = (Counter(dim for dim in shape if isinstance(dim, str)) for shape in (x.shape, given))
    spare, borrowed = list((ours - theirs).elements()), theirs - ours
    if want == 0:
        raise Unsupported("reshaping a tensor with no elements")
    if len(given) == len(dims):
        if not borrowed and spare and not all(name.startswith("?") for name in spare):
            raise InvalidNode(f"{fault}, which fixes the dynamic axis {spare[0]!r}")
        if not borrowed and not spare and have != want:
            raise WrongSize(str(fault), have, want)
        return list(dims)
    rest: Dim | None = None
    if not borrowed and not spare:
        if have % want:
            raise WrongSize(str(fault), have, want)
        rest = have // want
    elif not borrowed and len(spare) == 1 and have == want:
        rest = spare[0]
    return [rest if dim == -1 else dim for dim in dims]
