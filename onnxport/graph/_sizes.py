"""Builder layer: sizes that are worked out at run time, and operators that depend on them."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from onnxport._base.dims import Dim
from onnxport._base.limits import require_size
from onnxport.graph._shaping import Shaping
from onnxport.graph._values import InvalidNode, Value

_ON_NUMBERS = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.floordiv, "Min": min}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Sizes(Shaping):
    def as_size(self, number: Value) -> Dim:
        """A tensor of one element, as a size that any method takes in a shape. A fraction is cut off."""
        number = self.cast(self.reshape(number, [1]), np.int64)
        if number.is_constant:
            return int(number.array[0])
        name = f"?size{len(self._computed_sizes)}"
        self._computed_sizes[name] = number
        return name

    def combine_sizes(self, first: Dim, how: Literal["Add", "Sub", "Mul", "Div", "Min"], second: Dim) -> Dim:
        """Arithmetic on sizes, done now if both are fixed and otherwise at run time. `Div` rounds down."""
        if how == "Div" and second == 0:
            raise InvalidNode("a size is divided by 0")
        if isinstance(first, int) and isinstance(second, int):
            return int(_ON_NUMBERS[how](first, second))  # type: ignore[operator]
        if second == _NEUTRAL.get(how):
            return first
        if how == "Mul" and first == 1:
            return second
        if how == "Sub" and first == second:
            return 0
        left, right = self.shape_tensor([first]), self.shape_tensor([second])
        if how == "Min":  # ONNX's Min takes no integers before opset 12
            return self.as_size(self.op("Where", self.op("Less", left, right), left, right))
        return self.as_size(self.op(how, left, right))

    def positions(self, size: Dim, dtype: DTypeLike = np.int64) -> Value:
        """The vector 0, 1, ... of this length."""
        if isinstance(size, int):
            return self.const(np.arange(require_size([size], "a list of positions")), dtype)
        self.require_opset(11, "counting along a dynamic axis")
        start, step = self.const(0, np.int64), self.const(1, np.int64)
        return self.cast(
            self.op("Range", start, self.squeeze(self.shape_tensor([size]), [0]), step, shape=[size]), dtype
        )

    def crop(self, x: Value, parts: Mapping[int, tuple[Dim, Dim]]) -> Value:
        """Keep a part, given as (start, size), of each of these axes. Either number may be dynamic."""
        shape = list(x.shape)
        cuts: dict[int, tuple[Dim, Dim]] = {}
        for index, (start, size) in parts.items():
            axis = x.axis(index)
            if (start, size) != (0, shape[axis]):
                end, whole = self.combine_sizes(start, "Add", size) if start else size, shape[axis]
                too_long = isinstance(end, int) and isinstance(whole, int) and end > whole
                if too_long or (isinstance(start, int) and start < 0) or (isinstance(size, int) and size < 0):
                    raise InvalidNode(f"axis {axis} of {x} has no part of size {size} from {start}")
                cuts[axis], shape[axis] = (start, end), size
        if all(isinstance(bound, int) for cut in cuts.values() for bound in cut):
            return self.slice(x, {axis: slice(*cut) for axis, cut in cuts.items()}, shape=shape)
        self.require_opset(10, "cropping to a dynamic size")
        starts, ends = (self.shape_tensor(bounds) for bounds in zip(*cuts.values(), strict=True))
        return self.op("Slice", x, starts, ends, self.ints(list(cuts)), shape=shape)
