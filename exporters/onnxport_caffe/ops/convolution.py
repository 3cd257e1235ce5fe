"""Convolution in any number of dimensions, and its relatives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onnxport.graph import BadAttribute, Builder, InvalidNode, Message, Op, Unsupported, Value, Window, require_size
from onnxport_caffe.ops.table import image, learned, ops, require_same


def per_axis(op: Op, key: str, default: int | None) -> list[int]:
    """A setting given once, once per axis, or as `_h` and `_w`. The half of a pair that is left out is 0."""
    pair = [f"{key.removesuffix('_size')}_{side}" for side in "hw"]
    if not any(map(op.has, pair)):
        return op.integers(key) if default is None else op.integers(key, [default])
    if op.has(key):
        raise InvalidNode(f"it gives both {key} and {pair[0]} or {pair[1]}")
    return [op.integer(name, 0) for name in pair]


def window_settings(op: Op) -> list[list[int]]:
    """The kernel, stride, pad and dilation, each given once or per axis, in the spelling of the layer's fork."""
    if op.type.endswith("3D"):
        kernel = [op.integer("kernel_depth"), *[op.integer("kernel_size")] * 2]
        strides = [op.integer("temporal_stride", 1), *[op.integer("stride", 1)] * 2]
        return [kernel, strides, [op.integer("temporal_pad", 0), *[op.integer("pad", 0)] * 2], [1]]
    if op.type.startswith("Nd"):
        kernel = _dims(op, "kernel_shape")
        return [kernel, _dims(op, "stride_shape") or [1], _dims(op, "pad_shape") or [0], [1]]
    has_holes = op.type == "Convolution" and not op.has("dilation")  # DeepLab's word for it
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "hole" if has_holes else "dilation": 1}
    return [per_axis(op, key, default) for key, default in defaults.items()]


def _dims(op: Op, key: str) -> list[int]:
    blocks = op.raw(key, [])
    if not all(isinstance(block, Message) for block in blocks):
        raise InvalidNode(f"its {key} must be a block of `dim`s")
    return [size for block in blocks for size in block.integers("dim")]


@dataclass
class _Geometry:
    """The axes before `axis` are all batch axes, and those after it are spatial."""

    axis: int
    settings: list[list[int]]

    @classmethod
    def read(cls, op: Op) -> _Geometry:
        op.ignore("force_nd_im2col", "filter_group")
        return cls(op.integer("axis", 1), window_settings(op))

    def window(self, x: Value) -> Window:
        count = x.rank - x.axis(self.axis) - 1
        if count == 0:
            raise Unsupported("a convolution with no spatial axes")
        if any(len(setting) not in (1, count) for setting in self.settings):
            raise InvalidNode(f"its kernel, stride, pad or dilation does not fit the {count} spatial axes of {x}")
        kernel, strides, pads, dilations = (setting * (count // len(setting)) for setting in self.settings)
        if min(pads) < 0:
            raise InvalidNode("its pad is negative")
        return Window(kernel, strides, pads, pads, dilations)

    def merge_batch(self, b: Builder, x: Value) -> Value:
        return x if x.axis(self.axis) == 1 else b.reshape(x, [-1, *x.shape[x.axis(self.axis) :]])

    def split_batch(self, b: Builder, y: Value, x: Value) -> Value:
        return b.reshape(y, [*x.shape[: x.axis(self.axis)], *y.shape[1:]])


def _convolve(b: Builder, x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """Caffe rounds the output size towards zero, so an input too small by less than a stride gives one value."""
    extra = []
    for size, pad, span, stride in zip(x.shape[2:], window.end, window.spans, window.strides, strict=True):
        lacking = span - size - 2 * pad if isinstance(size, int) else 0
        extra.append(lacking if 0 < lacking < stride else 0)
    return b.conv(x, weight, bias, window.extended(extra), groups)


@ops.register("Convolution", "Deconvolution", "DepthwiseConvolution")
def convolution(b: Builder, op: Op) -> list[Value]:
    """Any number of spatial axes, with groups, dilation (or DeepLab's `hole`) and several bottoms."""
    geometry = _Geometry.read(op)
    outputs, groups, has_bias = op.integer("num_output"), op.integer("group", 1), op.flag("bias_term", True)
    first = op.take(max(len(op.node.outputs), 1))[0]
    window, inputs = geometry.window(first), first.size(geometry.axis)
    if groups < 1 or inputs % groups or outputs % groups:
        raise InvalidNode(f"{inputs} input and {outputs} output channels do not divide into {groups} groups")
    transposed = op.type.startswith("Deconvolution")
    channels = [inputs, outputs // groups] if transposed else [outputs, inputs // groups]
    blobs = learned(b, op, weight=[*channels, *window.kernel], bias=[outputs] if has_bias else None)
    results = []
    for x in op.inputs:
        require_same(first.shape, x.shape, op)
        arguments = (geometry.merge_batch(b, x), blobs["weight"], blobs.get("bias"), window, groups)
        y = b.conv_transpose(*arguments) if transposed else _convolve(b, *arguments)
        results.append(geometry.split_batch(b, y, x))
    return results


@ops.register("Convolution3D", "Deconvolution3D", "NdConvolution")
def video_convolution(b: Builder, op: Op) -> list[Value]:
    """C3D's, with `kernel_depth`, and video-caffe's, with `kernel_shape`."""
    if op.type.endswith("3D") and op.integer("group", 1) != 1:
        raise Unsupported("C3D's versions disagree on `group`")
    return convolution(b, op)


@ops.register("ConvolutionDepthwise")
def depthwise(b: Builder, op: Op) -> Value:
    """From the MobileNet forks: one filter per channel, with no need for `group`."""
    (x,) = op.take(1)
    geometry, has_bias = _Geometry.read(op), op.flag("bias_term", True)
    op.ignore("num_output", "group")
    window, channels = geometry.window(x), x.size(1)
    if op.integer("num_output", channels) != channels:
        raise Unsupported("forks disagree on a num_output other than the number of channels")
    blobs = learned(b, op, weight=[channels, 1, *window.kernel], bias=[channels] if has_bias else None)
    return _convolve(b, x, blobs["weight"], blobs.get("bias"), window, channels)


@ops.register("DeformableConvolution")
def deformable(b: Builder, op: Op) -> Value:
    """From unsky/Deformable-ConvNets-caffe, at opset 16 or newer. The second bottom holds the offsets."""
    geometry, parts = _Geometry.read(op), op.integer("deformable_group", 4)
    outputs, groups, has_bias = op.integer("num_output"), op.integer("group", 1), op.flag("bias_term", True)
    if len(op.inputs) == 3:
        raise Unsupported("a third bottom, which that fork does not take")
    offsets, x = op.take(2)[1], image(op)
    window, inputs = geometry.window(x), x.size(1)
    if groups < 1 or inputs % groups or outputs % groups:
        raise InvalidNode(f"{inputs} input and {outputs} output channels do not divide into {groups} groups")
    taps = math.prod(window.kernel)
    if not op.has("deformable_group") and offsets.size(1) != 2 * parts * taps:
        raise BadAttribute(f"deformable_group is missing, and its default of 4 does not fit the offsets {offsets}")
    blobs = learned(b, op, weight=[outputs, inputs // groups, *window.kernel], bias=[outputs] if has_bias else None)
    operands = x, blobs["weight"], blobs.get("bias"), window, offsets
    return b.deform_conv(*operands, groups=groups, offset_groups=parts, hard_edges=True)


@ops.register("Im2col")
def image_to_columns(b: Builder, op: Op) -> Value:
    """Becomes a convolution whose filters each pick one cell of the window."""
    (x,) = op.take(1)
    geometry = _Geometry.read(op)
    op.ignore("num_output", "group", "bias_term")
    window, channels = geometry.window(x), x.size(geometry.axis)
    cells = math.prod(window.kernel)
    require_size([channels, cells, cells], f"the filters of layer {op.node.name!r}")
    filters = np.tile(np.eye(cells, dtype=np.float32), (channels, 1)).reshape(-1, 1, *window.kernel)
    y = _convolve(b, geometry.merge_batch(b, x), b.const(filters), None, window, channels)
    return geometry.split_batch(b, y, x)
