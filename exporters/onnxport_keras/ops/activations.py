"""Activations, by name and as layers."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnxport.graph import Builder, Dim, Op, SourceNode, Unsupported, Value
from onnxport_keras.calls import function_name
from onnxport_keras.layers import Layer
from onnxport_keras.nodes import Slot
from onnxport_keras.ops.layout import each, in_stored_order
from onnxport_keras.ops.table import (
    Context,
    floats,
    input_of,
    keep_mask,
    mask_of,
    node_of,
    ops,
    part_of,
    require_read,
    weight,
    writer_of,
)

Function = Callable[[Builder, Value], Value]
_LOW = -1e9


def _onnx(name: str, **attributes: float) -> Function:
    return lambda b, x: b.op(name, x, **attributes)  # type: ignore[arg-type]


def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        cubic = b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715), 1))
        curve = b.op("Tanh", b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.op("Erf", b.div(x, math.sqrt(2)))
    return b.mul(b.mul(x, b.add(curve, 1)), 0.5)


def _silu(b: Builder, x: Value) -> Value:
    return b.mul(x, b.op("Sigmoid", x))


FUNCTIONS: dict[str, Function] = {
    "linear": lambda b, x: x,
    "relu": _onnx("Relu"),
    "relu6": lambda b, x: b.clip(x, 0, 6),
    "tanh": _onnx("Tanh"),
    "sigmoid": _onnx("Sigmoid"),
    "elu": _onnx("Elu"),
    "selu": _onnx("Selu"),
    "softplus": _onnx("Softplus"),
    "softsign": _onnx("Softsign"),
    "exponential": _onnx("Exp"),
    "swish": _silu,
    "silu": _silu,
}
LATER_FUNCTIONS: dict[str, Function] = {
    "gelu": gelu,
    "leaky_relu": _onnx("LeakyRelu", alpha=0.2),
    "mish": lambda b, x: b.mul(x, b.op("Tanh", b.op("Softplus", x))),
}
"""Before TensorFlow had them, people defined these names themselves, and not all alike."""
KERAS_3_FUNCTIONS: dict[str, Function] = {
    "celu": _onnx("Elu"),
    "hard_silu": lambda b, x: b.mul(x, b.op("HardSigmoid", x, alpha=1 / 6)),
    "hard_tanh": lambda b, x: b.clip(x, -1, 1),
    "hard_shrink": lambda b, x: b.where(b.compare(b.op("Abs", x), ">", 0.5), x, 0),
    "soft_shrink": lambda b, x: b.sub(x, b.clip(x, -0.5, 0.5)),
    "tanh_shrink": lambda b, x: b.sub(x, b.op("Tanh", x)),
    "log_sigmoid": lambda b, x: b.op("Neg", b.op("Softplus", b.op("Neg", x))),
    "sparse_sigmoid": _onnx("HardSigmoid", alpha=0.5),
    "sparse_plus": lambda b, x: b.where(b.compare(x, "<", 1), b.div(b.pow(b.add(b.clip(x, -1, 1), 1), 2), 4), x),
    "squareplus": lambda b, x: b.div(b.add(x, b.op("Sqrt", b.add(b.mul(x, x), 4))), 2),
}
ACTIVATION_LAYERS = ("Activation", "ELU", "LeakyReLU", "ReLU", "Softmax", "ThresholdedReLU")
"""Those that another layer may have as its activation."""


def hard_sigmoid_slope(op: Op) -> float:
    return 1 / 6 if writer_of(op).generation == "keras3" else 0.2


def activation_name(op: Op, key: str, default: str) -> str | None:
    """None if it is a layer, or if the user has a converter for it."""
    name = function_name(op.raw(key, default))
    return None if name in op.context(Context).users.converters else name


def activation(b: Builder, op: Op, key: str = "activation", default: str = "linear") -> Callable[[Value], Value]:
    """The function that this setting names."""
    saved, writer = op.raw(key, default), writer_of(op)
    if (name := function_name(saved)) is None:
        return _layer_as_function(b, op, saved)
    if users := op.context(Context).users.converters.get(name):
        return lambda x: _one(users(b, op.like(SourceNode(name, op.node.name, ["x"], ["y"]), [x])))
    if name in ("softmax", "log_softmax"):
        return lambda x: softmax(b, x, [-1], is_log=name == "log_softmax")
    known = FUNCTIONS | {"hard_sigmoid": _onnx("HardSigmoid", alpha=hard_sigmoid_slope(op))}
    known |= {} if writer.is_standalone else LATER_FUNCTIONS
    known |= KERAS_3_FUNCTIONS if writer.generation == "keras3" else {}
    if name not in known:
        raise Unsupported(f"the activation {name!r:.40} has no converter. --converters can supply one under that name")
    return lambda x: each(b, lambda stored: known[name](b, stored), x)


def _layer_as_function(b: Builder, op: Op, saved: object) -> Callable[[Value], Value]:
    match saved:
        case {"class_name": str(kind), "config": dict(config)} if kind in ACTIVATION_LAYERS:
            settings = {key: value for key, value in config.items() if key not in ("trainable", "dtype")}
            node = node_of(part_of(op, Layer(kind, kind, settings, {"config": config})))
        case {"class_name": str(kind)}:
            raise Unsupported(f"its activation is the layer {kind!r:.40}")
        case _:
            raise Unsupported(f"its activation is {saved!r:.40}")
    node.inputs, node.outputs, node.arguments, node.keywords = [""], [], [Slot(0)], {}

    def apply(x: Value) -> Value:
        y = _one(ops.converters[kind](b, inner := op.like(node, [x])))
        require_read(inner)
        return y

    return apply


def _one(result: object) -> Value:
    value = result[0] if isinstance(result, list | tuple) else result
    if not isinstance(value, Value):
        raise Unsupported("the converter of its activation gives no tensor")
    return value


def softmax(b: Builder, x: Value, axes: list[int], *, is_log: bool = False) -> Value:
    def compute(stored: list[Value], places: list[int]) -> Value:
        (y,), along = stored, [places[x.axis(axis)] for axis in axes]
        if len(along) == 1:
            return b.softmax(y, along[0], "LogSoftmax" if is_log else "Softmax")
        powers = b.op("Exp", b.sub(y, b.reduce("Max", y, along)))
        return b.div(powers, b.reduce("Sum", powers, along))

    return in_stored_order(b, [x], compute)


def masked_softmax(b: Builder, x: Value, axes: list[int], mask: Value | None, *, zeroes: bool) -> Value:
    """Later versions replace a masked score and set its result to zero. Earlier ones only lower the score."""
    if mask is None:
        return softmax(b, x, axes)
    if zeroes:
        return b.mul(softmax(b, b.where(mask, x, _LOW), axes), floats(b, mask))
    return softmax(b, b.add(x, b.mul(b.sub(1, floats(b, mask)), _LOW)), axes)


def softmax_zeroes(op: Op) -> bool:
    writer = writer_of(op)
    return writer.generation == "keras3" and not writer.is_before((3, 10, 0), "what a softmax gives for a masked row")


@ops.register("Activation")
def activation_layer(b: Builder, op: Op) -> Value:
    """`hard_sigmoid` has the slope of the file's version: 0.2, or 1/6 from Keras 3."""
    keep_mask(b, op)
    return activation(b, op)(input_of(b, op))


@ops.register("Softmax")
def softmax_layer(b: Builder, op: Op) -> Value:
    """Over one axis or several. It obeys a mask, except in the Keras that ran on several backends."""
    keep_mask(b, op)
    op.ignore("robust_masking")
    axes, mask = op.integers("axis", [-1]), None if writer_of(op).is_standalone else mask_of(b, op)
    return masked_softmax(b, input_of(b, op), axes, mask, zeroes=mask is not None and softmax_zeroes(op))


@ops.register("ReLU")
def relu(b: Builder, op: Op) -> Value:
    """With any upper limit, slope and threshold."""
    keep_mask(b, op)
    top = op.number("max_value") if op.has("max_value") else None
    slope, threshold = op.number("negative_slope", 0), op.number("threshold", 0)

    def compute(x: Value) -> Value:
        if threshold == 0 and top is None:
            return b.op("LeakyRelu", x, alpha=slope) if slope else b.op("Relu", x)
        y = b.where(b.compare(x, ">", threshold), x, 0) if threshold else x
        y = y if top is None else b.clip(y, 0, top)
        return b.add(y, b.mul(b.clip(b.sub(x, threshold), None, 0), slope)) if slope else y

    return each(b, compute, input_of(b, op))


@ops.register("LeakyReLU")
def leaky_relu(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    slope = op.number("negative_slope", op.number("alpha", 0.3))
    return each(b, lambda x: b.op("LeakyRelu", x, alpha=slope), input_of(b, op))


@ops.register("ELU")
def elu(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    alpha = op.number("alpha", 1)
    return each(b, lambda x: b.op("Elu", x, alpha=alpha), input_of(b, op))


@ops.register("ThresholdedReLU")
def thresholded_relu(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    theta = op.number("theta", 1)
    return each(b, lambda x: b.where(b.compare(x, ">", theta), x, 0), input_of(b, op))


def _learned(b: Builder, op: Op, x: Value, *names: str) -> list[Value]:
    """Weights with one value for each element of a sample, but for the shared axes. Keras 1 did not save which."""
    keep_mask(b, op)
    shared = [x.axis(axis) for axis in op.integers("shared_axes", [])]
    shape: list[Dim] = [1 if axis in shared else x.shape[axis] for axis in range(1, x.rank)]
    is_told = writer_of(op).generation != "keras1" or node_of(op).layer.arrays is None
    return [weight(b, op, name, shape if is_told else None) for name in names]


@ops.register("PReLU")
def prelu(b: Builder, op: Op) -> Value:
    x = input_of(b, op)
    return each(b, lambda y, slope: b.op("PRelu", y, slope), x, *_learned(b, op, x, "alpha"))


@ops.register("ParametricSoftplus")
def parametric_softplus(b: Builder, op: Op) -> Value:
    """Keras 1 only."""
    x = input_of(b, op)
    weights = _learned(b, op, x, "alpha", "beta")
    return each(b, lambda y, alpha, beta: b.mul(b.op("Softplus", b.mul(y, beta)), alpha), x, *weights)


@ops.register("SReLU")
def s_shaped_relu(b: Builder, op: Op) -> Value:
    """Keras 1 only."""

    def compute(y: Value, left: Value, left_slope: Value, span: Value, right_slope: Value) -> Value:
        width, moved = b.folded(span, abs(span.array)), b.sub(y, left)
        above, below = b.op("Relu", moved), b.mul(b.op("Relu", b.op("Neg", moved)), left_slope)
        is_theano = writer_of(op).is_theano()  # its upper limit also holds on the left
        start = b.minimum(b.sub(above, below), width) if is_theano else b.sub(b.minimum(above, width), below)
        return b.add(b.add(start, left), b.mul(b.op("Relu", b.sub(moved, width)), right_slope))

    x = input_of(b, op)
    return each(b, compute, x, *_learned(b, op, x, "t_left", "a_left", "t_right", "a_right"))
