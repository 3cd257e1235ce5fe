"""Builder layer: convolution, pooling and resizing, on tensors laid out as (batch, channels, spatial...)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from onnxport._base.dims import Dim
from onnxport._base.limits import require_size
from onnxport._base.specs import Array
from onnxport.graph._arithmetic import Arithmetic
from onnxport.graph._values import InvalidNode, Unsupported, Value, WrongSize, require_choice

Divisor = Literal["input", "padded", "kernel"]
Interpolation = Literal["nearest", "linear"]
Coordinates = Literal["asymmetric", "align_corners", "half_pixel"]


@dataclass(frozen=True)
class Window:
    """A sliding window, with one entry per spatial axis. A negative pad crops."""

    kernel: Sequence[int]
    strides: Sequence[int]
    begin: Sequence[int]
    end: Sequence[int]
    dilations: Sequence[int] | None = None

    def __post_init__(self) -> None:
        positive = [*self.kernel, *self.strides, *self.steps]
        if len({len(part) for part in (self.kernel, self.strides, self.begin, self.end, self.steps)}) != 1:
            raise InvalidNode("the kernel, strides, pads and dilations differ in their number of axes")
        if min(positive, default=0) < 1 or max(map(abs, [*positive, *self.begin, *self.end])) >= 2**31:
            raise InvalidNode(
                f"the kernel {list(self.kernel)}, the strides {list(self.strides)} or a pad is out of range"
            )

    @property
    def steps(self) -> Sequence[int]:
        return self.dilations or [1] * len(self.kernel)

    @property
    def spans(self) -> list[int]:
        """The kernel's extent with dilation."""
        return [(size - 1) * step + 1 for size, step in zip(self.kernel, self.steps, strict=True)]

    def unpadded(self) -> Window:
        return replace(self, begin=[0] * len(self.kernel), end=[0] * len(self.kernel))

    def extended(self, extra: Sequence[int]) -> Window:
        return replace(self, end=[pad + more for pad, more in zip(self.end, extra, strict=True)])

    def attributes(self) -> dict[str, Any]:
        dilations = self.steps if max(self.steps) > 1 else None
        pads = [*self.begin, *self.end]
        return {"kernel_shape": self.kernel, "strides": self.strides, "pads": pads, "dilations": dilations}

    def overhang(self, x: Value) -> list[int]:
        """Extra end padding that rounds the output size up, short of a window that starts in the end padding."""
        extra = []
        for axis, (span, stride) in enumerate(zip(self.spans, self.strides, strict=True)):
            if stride == 1:
                extra.append(0)
                continue
            size, low, high = x.size(axis + 2), self.begin[axis], self.end[axis]
            last = -((span - size - low - high) // stride)
            if last * stride >= size + low and (low or high):
                last -= 1
            extra.append(max(0, last * stride + span - size - low - high))
        return extra

    def starts(self, axis: int, size: int) -> range:
        """Where each window starts along a spatial axis of this size."""
        return range(-self.begin[axis], size + self.end[axis] - self.spans[axis] + 1, self.strides[axis])


class Windows(Arithmetic):
    def _fit(self, x: Value, window: Window) -> tuple[Value, Window]:
        """Check the window against `x`, and apply its negative pads."""
        if x.rank != len(window.kernel) + 2:
            raise InvalidNode(f"a {len(window.kernel)}-D window cannot slide over {x}")
        if any(isinstance(size, int) and not window.starts(axis, size) for axis, size in enumerate(x.shape[2:])):
            raise WrongSize(f"the input {x} is smaller than the window {window.spans}", 0, 1)
        if min(*window.begin, *window.end) >= 0:
            return x, window
        x = self.pad(x, [min(pad, 0) for pad in window.begin], [min(pad, 0) for pad in window.end])
        return x, replace(window, begin=[max(pad, 0) for pad in window.begin], end=[max(pad, 0) for pad in window.end])

    def conv(self, x: Value, weight: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
        """The weight is (out, in / groups, kernel...)."""
        x, window = self._fit(x, window)
        _check_filters(x, weight, bias, window, groups, transposed=False)
        return self.op("Conv", x, weight, bias, group=groups if groups > 1 else None, **window.attributes())

    def conv_transpose(self, x: Value, weight: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
        """The weight is (in, out / groups, kernel...). Pads shrink the output; a negative one grows it."""
        _check_filters(x, weight, bias, window, groups, transposed=True)
        spare = [min(max(-pad, 0), stride - 1) for pad, stride in zip(window.end, window.strides, strict=True)]
        window = window.extended(spare)
        low, high = ([max(-pad, 0) for pad in side] for side in (window.begin, window.end))
        grows = any(low + high)
        window = replace(window, begin=[max(pad, 0) for pad in window.begin], end=[max(pad, 0) for pad in window.end])
        attributes = window.attributes() | {"output_padding": spare if any(spare) else None}
        y = self.op("ConvTranspose", x, weight, None if grows else bias, group=groups, **attributes)
        if 0 in y.shape:
            raise InvalidNode(f"the padding leaves nothing of the output for the input {x}")
        y = self.pad(y, low, high)
        return self.add(y, self.align(bias, y.rank, 1)) if grows and bias is not None else y

    def max_pool(self, x: Value, window: Window, *, ceil: bool = False) -> Value:
        """Padding never wins. `ceil` rounds the output size up as `Window.overhang` says."""
        if ceil and _depends_on_dynamic_size(x, window):
            return self._ceil_pool("MaxPool", x, window)
        x, window = self._fit_pool(x, window.extended(window.overhang(x)) if ceil else window)
        if _covers(x, window):
            return self.op("GlobalMaxPool", x)
        if _pads_exceed_kernel(window):
            x, window = self.pad(x, window.begin, window.end, value=-math.inf), window.unpadded()
        return self.op("MaxPool", x, **window.attributes())

    def average_pool(self, x: Value, window: Window, divisor: Divisor, *, ceil: bool = False) -> Value:
        """Divide by the window's cells within the `input`, within the `padded` input, or by the whole `kernel`.

        The last two differ only in the overhang that `ceil` adds.
        """
        require_choice(divisor, Divisor)
        if ceil and divisor != "kernel" and _depends_on_dynamic_size(x, window):
            return self._ceil_pool("AveragePool", x, window, count_include_pad=divisor == "padded")
        extra = window.overhang(x) if ceil else [0] * len(window.kernel)
        if divisor == "padded" and any(extra):
            self._fit_pool(x, window.extended(extra))
            x, window, divisor = self.pad(x, window.begin, window.end), window.unpadded(), "input"
        x, window = self._fit_pool(x, window.extended(extra), allow_empty=divisor != "input")
        if _covers(x, window):
            return self.op("GlobalAveragePool", x)
        if not _pads_exceed_kernel(window):
            counts = divisor != "input" and any([*window.begin, *window.end])
            return self.op("AveragePool", x, count_include_pad=counts or None, **window.attributes())
        y = self.op("AveragePool", self.pad(x, window.begin, window.end), **window.unpadded().attributes())
        return self.div(y, self.const(coverage(window, x.sizes(2)), x.dtype)) if divisor == "input" else y

    def _fit_pool(self, x: Value, window: Window, *, allow_empty: bool = False) -> tuple[Value, Window]:
        x, window = self._fit(x, window)
        for axis, size in enumerate(() if allow_empty else x.shape[2:]):
            span = window.spans[axis]
            past_end = window.starts(axis, size)[-1] >= size if isinstance(size, int) else window.end[axis] >= span
            if past_end or window.begin[axis] >= span:
                raise Unsupported("a pooling window lies wholly in the padding, where the result is not a number")
        return x, window

    def _ceil_pool(self, op_type: str, x: Value, window: Window, **attributes: Any) -> Value:
        self.require_opset(10, "pooling that rounds up over a dynamic axis")
        if any(span < stride for span, stride in zip(window.spans, window.strides, strict=True)):
            raise Unsupported("pooling that rounds up with a stride above its kernel needs fixed sizes in --input")
        x, window = self._fit_pool(x, window)
        return self.op(op_type, x, ceil_mode=1, **window.attributes(), **attributes)

    def resize(
        self,
        x: Value,
        mode: Interpolation,
        coordinates: Coordinates,
        *,
        sizes: Sequence[Dim] | None = None,
        scales: Sequence[float] | None = None,
    ) -> Value:
        """Resize the spatial axes to `sizes`, or by `scales` with the size floored. `nearest` floors the index."""
        require_choice(mode, Interpolation)
        require_choice(coordinates, Coordinates)
        target: Sequence[Dim | float] = sizes or scales or ()
        fixed = [amount for amount in target if not isinstance(amount, str)]
        if len(target) != x.rank - 2 or not all(0 < amount < 2**31 for amount in fixed):
            raise InvalidNode(f"cannot resize {x} by {target}")
        if all(amount == 1 for amount in target) if sizes is None else tuple(sizes) == x.shape[2:]:
            return x
        factors = None if scales is None else self.const([1, 1, *scales], np.float32)
        shape = [*x.shape[:2], *(sizes or map(_scaled, x.shape[2:], fixed))]
        if self.opset >= 11:
            empty = self.const([], np.float32) if self.opset < 13 else None
            how = [factors] if sizes is None else [empty, self.shape_tensor([*x.shape[:2], *sizes])]
            attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
            return self.op("Resize", x, empty, *how, mode=mode, shape=shape, **attributes)
        if coordinates == "asymmetric" and scales is not None and min(scales) >= 1:
            return self.op("Upsample" if self.opset < 10 else "Resize", x, factors, mode=mode, shape=shape)
        if any(isinstance(dim, str) for dim in (*x.shape[2:], *target)):
            self.require_opset(11, "resizing a dynamic axis in this way")
        for axis, (old, amount) in enumerate(zip(x.sizes(2), fixed, strict=True), 2):
            new = int(amount if scales is None else old * np.float32(amount))
            require_size([old, new], "a resizing table")
            positions = _source_positions(old, new, new / old if scales is None else amount, coordinates)
            if mode == "nearest":
                x = self.gather(x, self.const(np.floor(positions + 1e-9), np.int64), axis)
            else:
                table = self.const(np.maximum(0, 1 - abs(np.arange(old)[:, None] - positions)), x.dtype)
                x = self.move_axis(self.op("MatMul", self.move_axis(x, axis, -1), table), -1, axis)
        return x

    def roi_align(
        self,
        x: Value,
        boxes: Value,
        images: Value,
        size: Sequence[int],
        scale: float,
        samples: int,
        *,
        aligned: bool = False,
    ) -> Value:
        """Average RoIAlign, shifted by half a pixel if `aligned`. `boxes` are (x1, y1, x2, y2) in the `images`."""
        if aligned:
            self.require_opset(16, "RoIAlign with a half-pixel shift")
        coordinates = "half_pixel" if aligned else "output_half_pixel"
        return self.op(
            "RoiAlign",
            *(x, boxes, self.cast(images, np.int64)),
            output_height=size[0],
            output_width=size[1],
            spatial_scale=scale,
            sampling_ratio=samples,
            coordinate_transformation_mode=coordinates if self.opset >= 16 else None,
        )


def coverage(window: Window, sizes: Sequence[int]) -> Array:
    """For each window position, the share of its cells that lie within an input of these spatial sizes."""
    require_size([len(window.starts(axis, size)) for axis, size in enumerate(sizes)], "a pooling table")
    shares = []
    for axis, size in enumerate(sizes):
        starts, kernel = np.array(window.starts(axis, size)), window.kernel[axis]
        shares.append((np.minimum(starts + kernel, size) - np.maximum(starts, 0)) / kernel)
    return np.asarray(functools.reduce(np.multiply.outer, shares))


def _check_filters(x: Value, weight: Value, bias: Value | None, window: Window, groups: int, transposed: bool) -> None:
    if weight.rank != x.rank or weight.sizes(2) != list(window.kernel) or groups < 1 or weight.size(0) % groups:
        raise InvalidNode(
            f"the weights {weight} do not fit the input {x}, kernel {list(window.kernel)} and {groups} groups"
        )
    takes, gives = (weight.size(0), weight.size(1) * groups)[:: 1 if transposed else -1]
    if isinstance(x.shape[1], int) and x.shape[1] != takes:
        message = f"the weights expect {takes} input channels, but the input {x} has {x.shape[1]}"
        raise WrongSize(message, x.shape[1], takes)
    if bias is not None and bias.shape != (gives,):
        raise InvalidNode(f"the bias {bias} does not fit {gives} output channels")


def _depends_on_dynamic_size(x: Value, window: Window) -> bool:
    return any(isinstance(size, str) and stride > 1 for size, stride in zip(x.shape[2:], window.strides, strict=False))


def _covers(x: Value, window: Window) -> bool:
    return tuple(window.kernel) == x.shape[2:] and not any([*window.begin, *window.end]) and max(window.steps) == 1


def _pads_exceed_kernel(window: Window) -> bool:
    """ONNX Runtime refuses these."""
    return any(max(low, high) >= size for low, high, size in zip(window.begin, window.end, window.kernel, strict=True))


def _scaled(size: Dim, scale: float) -> Dim | None:
    return int(size * np.float32(scale)) if isinstance(size, int) else size if scale == 1 else None


def _source_positions(old: int, new: int, scale: float, coordinates: str) -> Array:
    index = np.arange(new, dtype=np.float64)
    if coordinates == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    return np.clip((index + 0.5) / scale - 0.5 if coordinates == "half_pixel" else index / scale, 0, old - 1)
