"""The Int8 operators.

A quantised blob is held as the floats that it stands for; the DequantizeLinear that made them has its integers and
scale. ONNX's own quantised operators round in another way than Caffe2's kernels (QNNPACK). That moves few values by
one step, but each layer amplifies it, to 15% of the result in a real network. So the kernels' rounding is spelled out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, UnknownShape, Unsupported, Value
from onnxport_caffe2.ops.convolution import spelled
from onnxport_caffe2.ops.fills import stored, stored_bytes
from onnxport_caffe2.ops.table import Layout, ops, pointwise, untransposed


@dataclass(frozen=True)
class Grid:
    """A stored integer stands for `(integer - zero) * scale`."""

    scale: float
    zero: int

    def decode(self, b: Builder, integers: Value) -> Value:
        zero = b.const(self.zero, np.uint8) if integers.dtype == np.uint8 else None
        return b.op("DequantizeLinear", integers, b.const(self.scale, np.float32), zero)

    def encode(self, b: Builder, y: Value) -> Value:
        return b.op("QuantizeLinear", y, b.const(self.scale, np.float32), b.const(self.zero, np.uint8))

    def snap(self, b: Builder, y: Value) -> Value:
        """The nearest values on the grid."""
        return pointwise(b, lambda y: self.decode(b, self.encode(b, y)), y)

    def from_steps(self, b: Builder, steps: Value, *, relu: bool, nudge: float = 0.0) -> Value:
        """Round float64 steps of the grid, with halves and `nudge` going away from zero."""
        whole = b.cast(b.cast(b.add(steps, b.mul(b.op("Sign", steps), 0.5 + nudge)), np.int32), np.float32)
        return self.decode(b, replace(self, scale=1).encode(b, b.op("Relu", whole) if relu else whole))

    def ratio(self, *scales: float) -> float:
        """The product of `scales` in steps of this grid, as float32 arithmetic gives it."""
        with np.errstate(all="ignore"):
            ratio = float(np.prod(np.array(scales, np.float32)) / np.float32(self.scale))
        if not 2**-32 <= ratio < 2**8:
            raise InvalidNode("the scales of its inputs and its result are too far apart")
        return ratio


def _output_grid(b: Builder, op: Op) -> Grid:
    b.require_opset(10, "a quantised operator")
    grid = Grid(op.number("Y_scale", 1.0), op.integer("Y_zero_point", 0))
    if not (0 < grid.scale < math.inf and 0 <= grid.zero <= 255):
        raise InvalidNode(f"the scale {grid.scale} or the zero point {grid.zero} is out of range")
    return grid


def _encoded(b: Builder, x: Value) -> tuple[Value, Grid]:
    """The integers and the grid of a quantised blob."""
    if not x.known:
        raise UnknownShape("the scale of an input is not known")
    source, order = untransposed(x)
    if (node := source.made_by("DequantizeLinear")) is None:
        raise InvalidNode("an input is not quantised")
    integers, scale, *zero = node.inputs
    grid = Grid(float(scale.array), int(zero[0].array) if zero else 0)
    return (b.transpose(integers, order) if order else integers), grid


def _steps(b: Builder, x: Value, layout: Layout | None = None) -> tuple[Value, float]:
    """A blob as whole numbers of steps from its zero, and the size of a step. `layout` is that of the next operator."""
    integers, grid = _encoded(b, x)
    unit = replace(grid, scale=1)
    if layout:
        return layout.leave(unit.decode(b, layout.enter(integers))), grid.scale
    return pointwise(b, lambda integers: unit.decode(b, integers), integers), grid.scale


def _fuses_relu(op: Op) -> bool:
    return op.type.endswith("Relu") and op.type not in ("Int8Relu", "Int8LeakyRelu")


def _in_floats(b: Builder, op: Op, inputs: list[Value], **arguments: object) -> Value:
    """What the float operator of the same name gives, before any fused Relu."""
    name = op.type.removeprefix("Int8").removesuffix("Relu" if _fuses_relu(op) else "")
    twin = op.like(replace(op.node, type=name, attributes={**op.node.attributes, **arguments}), inputs)
    result = ops.converters[name](b, twin)
    op.ignore(*set(op.unread()) - set(twin.unread()))
    y = result if isinstance(result, Value) else result[0]
    assert y is not None
    return y


@ops.register("Int8GivenTensorFill")
def given_bytes(b: Builder, op: Op) -> Value:
    return _output_grid(b, op).decode(b, stored_bytes(b, op))


@ops.register("Int8GivenIntTensorFill")
def given_integers(b: Builder, op: Op) -> Value:
    return _output_grid(b, op).decode(b, stored(b, op, op.raw("values", []), np.int32))


@ops.register("Int8Quantize")
def quantise(b: Builder, op: Op) -> Value:
    """The Int8 operators need opset 10."""
    return _output_grid(b, op).snap(b, op.take(1)[0])


@ops.register("Int8Dequantize")
def dequantise(b: Builder, op: Op) -> Value:
    op.ignore("Y_scale", "Y_zero_point")
    return op.take(1)[0]


@ops.register("Int8Conv", "Int8ConvRelu", "Int8ConvTranspose", "Int8FC")
def weighted_layer(b: Builder, op: Op) -> Value:
    """Sums whole numbers in floats, and rounds as Caffe2 does."""
    grid, layout = _output_grid(b, op), None if op.type == "Int8FC" else Layout(b, op)
    (x, x_scale), (weight, weight_scale) = (_steps(b, value, layout) for value in op.take(3)[:2])
    bias = b.cast(_encoded(b, op.inputs[2])[0], np.float32)  # its integers are added, whatever scale it declares
    sums = _in_floats(b, op, [x, weight, bias], axis=1, axis_w=1)
    ratio = grid.ratio(x_scale, weight_scale)
    # The kernel multiplies by the ratio's mantissa and rounds, then shifts by its exponent and rounds again.
    exponent = math.frexp(ratio)[1]
    nudge = 2.0 ** (exponent - 1) if exponent < 0 else 0.0

    def rounded(sums: Value) -> Value:
        return grid.from_steps(b, b.mul(b.cast(sums, np.float64), ratio), relu=_fuses_relu(op), nudge=nudge)

    return pointwise(b, rounded, sums)


@ops.register("Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu")
def add(b: Builder, op: Op) -> Value:
    """Of two inputs."""
    grid = _output_grid(b, op)
    if len(op.inputs) != 2:
        raise Unsupported("other than two inputs")
    terms, scales = zip(*(_steps(b, value) for value in op.inputs), strict=True)
    ratios = [grid.ratio(scale) for scale in scales]
    unit = 2.0 ** (math.frexp(max(ratios))[1] - 22)  # the kernel keeps 22 bits of the larger ratio

    def rounded(*terms: Value) -> Value:
        x, y = (b.mul(b.cast(t, np.float64), round(r / unit) * unit) for t, r in zip(terms, ratios, strict=True))
        return grid.from_steps(b, b.add(x, y), relu=_fuses_relu(op))

    return pointwise(b, rounded, *terms)


@ops.register("Int8AveragePool", "Int8AveragePoolRelu")
def average_pool(b: Builder, op: Op) -> Value:
    """Padding counts, unlike in AveragePool."""
    grid, layout = _output_grid(b, op), Layout(b, op)
    x, scale = _steps(b, op.take(1)[0], layout)
    means = _in_floats(b, op, [x], count_include_pad=1)
    count = math.prod(layout.enter(x).sizes(2) if op.flag("global_pooling", False) else spelled(op, "kernel"))
    ratio = replace(grid, scale=grid.scale * count).ratio(scale)

    def rounded(means: Value) -> Value:
        sums = b.op("Floor", b.add(b.mul(means, count), 0.5))
        return grid.from_steps(b, b.mul(b.cast(sums, np.float64), ratio), relu=_fuses_relu(op))

    return pointwise(b, rounded, means)


@ops.register("Int8LeakyRelu", "Int8Sigmoid", "Int8Softmax")
def tabulated(b: Builder, op: Op) -> Value:
    """Caffe2 uses a table, so a rare value may be one step off."""
    return _output_grid(b, op).snap(b, _in_floats(b, op, op.inputs, axis=1))  # Int8Softmax does not read its `axis`


def _own_arguments(op: Op) -> dict[str, object]:
    """Where an Int8 operator reads other arguments than its float twin, what they mean in the twin's terms."""
    if op.type == "Int8Slice" and all(map(op.has, ("dim", "start_idx", "end_idx"))):
        axis = op.inputs[0].axis(op.integer("dim"))
        return {"starts": [0] * axis + [op.integer("start_idx")], "ends": [-1] * axis + [op.integer("end_idx")]}
    if op.type == "Int8Concat":
        return {"add_axis": 0}
    if op.type != "Int8ResizeNearest":
        return {}
    op.ignore("order")  # it is always NHWC
    if not (size := op.integers("output_size", [])):
        return {"order": "NHWC"}
    if len(size) != 2 or op.inputs[0].rank != 4:
        raise InvalidNode(f"cannot resize {op.inputs[0]} to {size}")
    if any(new % old for new, old in zip(size, op.inputs[0].sizes(1, 3), strict=True)):
        raise Unsupported("an output_size that is no whole multiple of the input's, which Caffe2 does not honour")
    return {
        "order": "NHWC",
        "height_scale": size[0] // op.inputs[0].size(1),
        "width_scale": size[1] // op.inputs[0].size(2),
    }


@ops.register("Int8Relu", "Int8MaxPool", "Int8MaxPoolRelu", "Int8ResizeNearest", "Int8ChannelShuffle", "Int8Concat")
@ops.register("Int8Flatten", "Int8Reshape", "Int8Slice", "Int8Transpose")
def on_the_same_grid(b: Builder, op: Op) -> Value:
    op.ignore("Y_scale", "Y_zero_point")  # Caffe2 demands that they are the input's
    y = _in_floats(b, op, op.inputs, **_own_arguments(op))
    y = pointwise(b, lambda y: b.op("Relu", y), y) if _fuses_relu(op) else y
    return _encoded(b, op.inputs[0])[1].snap(b, y)
