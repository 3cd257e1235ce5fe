"""Builder layer: deformable convolution, in which each tap of the kernel is moved by an offset that is computed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxport._base.dims import Dim
from onnxport._base.specs import show_shape
from onnxport.graph._values import InvalidNode, Value
from onnxport.graph._windows import Window, Windows


class Deformable(Windows):
    def deform_conv(
        self,
        x: Value,
        weight: Value,
        bias: Value | None,
        window: Window,
        offsets: Value,
        *,
        mask: Value | None = None,
        groups: int = 1,
        offset_groups: int = 1,
        hard_edges: bool = False,
    ) -> Value:
        """A 2-D convolution whose taps are moved by `offsets`, a (row, column) pair each, and scaled by `mask`.

        The image fades to zero over one cell around it. With `hard_edges`, as in the first version of the operator,
        it is zero before its first row and column, and repeats its last ones for one cell.
        """
        self.require_opset(16, "deformable convolution")
        shape = self.conv(x, weight, bias, window, groups).shape  # it checks the operands, and is dropped as unused
        if x.rank != 4 or offset_groups < 1 or x.size(1) % offset_groups:
            raise InvalidNode(f"{x} is not an image whose channels divide into {offset_groups} groups of offsets")
        taps = math.prod(window.kernel)
        _require_map(offsets, 2 * offset_groups * taps, shape, "offsets")
        if mask is not None:
            _require_map(mask, offset_groups * taps, shape, "mask")
        shape = (x.shape[0], shape[1], *offsets.shape[2:])
        if hard_edges or self.opset < 19:
            moves = self.reshape(offsets, [x.shape[0], offset_groups, taps, 2, *shape[2:]])
            places = self.add(moves, self._taps(window, shape[2:], x))
            sizes = self.reshape(self.cast(self.shape_tensor(x.shape[2:]), x.dtype), [2, 1, 1])
        if hard_edges:
            inside = self.cast(self.op("And", self.compare(places, ">=", 0), self.compare(places, "<", sizes)), x.dtype)
            inside = self.reshape(self.reduce("Min", inside, [3]), [x.shape[0], offset_groups * taps, *shape[2:]])
            mask = inside if mask is None else self.mul(mask, inside)
            excess = self.op("Relu", self.sub(places, self.sub(sizes, 1)))
            offsets, places = self.reshape(self.sub(moves, excess), offsets.shape), self.sub(places, excess)
        if self.opset >= 19:
            settings = window.attributes() | {"group": groups, "offset_group": offset_groups}
            return self.op("DeformConv", x, weight, offsets, bias, mask, shape=shape, **settings)
        samples = self._sampled(x, self.sub(self.div(self.add(self.mul(places, 2), 1), sizes), 1))
        if mask is not None:
            samples = self.mul(samples, self.reshape(mask, [x.shape[0], offset_groups, 1, taps, *shape[2:]]))
        columns = self.reshape(samples, [x.shape[0], x.size(1) * taps, *shape[2:]])
        point = Window([1, 1], [1, 1], [0, 0], [0, 0])
        return self.conv(columns, self.reshape(weight, [weight.size(0), -1, 1, 1]), bias, point, groups)

    def _taps(self, window: Window, cells: Sequence[Dim], like: Value) -> Value:
        """Where a plain convolution reads, as (tap, row or column, output row, output column)."""
        in_window = np.indices(window.kernel).reshape(2, -1).T * window.steps - np.array(window.begin)
        rows, columns = (
            self.mul(self.align(self.positions(size, like.dtype), 3, axis + 1), self.const(step, like.dtype))
            for axis, (size, step) in enumerate(zip(cells, np.diag(window.strides)[..., None, None], strict=True))
        )
        return self.op("Add", self.const(in_window[..., None, None], like.dtype), self.add(rows, columns))

    def _sampled(self, x: Value, places: Value) -> Value:
        """The image at `places`, which run from -1 to 1, as (batch, group, channel, tap, row, column)."""
        batch, groups, taps, _, rows, columns = places.shape
        count, channels = self.combine_sizes(batch, "Mul", groups), x.size(1) // int(groups)
        grid = self.move_axis(self.gather(places, self.ints([1, 0]), 3), 3, -1)
        grid = self.reshape(grid, [count, taps, self.combine_sizes(rows, "Mul", columns), 2])
        samples = self.op("GridSample", self.reshape(x, [count, channels, *x.shape[2:]]), grid)
        return self.reshape(samples, [batch, groups, channels, taps, rows, columns])


def _require_map(value: Value, channels: int, output: Sequence[Dim], what: str) -> None:
    wanted = (output[0], channels, *output[2:])
    sizes = zip(value.shape, wanted, strict=False)
    if value.rank != 4 or any(isinstance(have, int) and isinstance(want, int) and have != want for have, want in sizes):
        raise InvalidNode(f"the {what} {value} must have the shape {show_shape(wanted)}")
