"""Random operators. Each becomes an input of standard noise, which the model turns into the distribution asked for."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value
from onnxport_mxnet.ops.table import Context, dtype_of, ops

NORMAL = "a standard normal distribution"
UNIFORM = "a uniform distribution from 0 to 1"
EXPONENTIAL = "an exponential distribution with mean 1"
_ATTEMPTS = 6
"""At a draw from a gamma distribution. Each succeeds at least 19 times in 20."""

_PARAMETERS = {
    "normal": {"loc": 0, "scale": 1},
    "uniform": {"low": 0, "high": 1},
    "exponential": {"lam": 1},
    "gamma": {"alpha": 1, "beta": 1},
}
"""The settings of each distribution, with their defaults."""


def _draw(b: Builder, op: Op, kind: str, parameters: Sequence[Value], shape: Sequence[Dim]) -> Value:
    def noise(distribution: str, *more: int) -> Value:
        drawn = op.context(Context).noise.draw(b, op.node, [*shape, *more], distribution)
        return b.cast(drawn, parameters[0].dtype)

    match kind, parameters:
        case "normal", [mean, deviation]:
            return b.add(b.mul(noise(NORMAL), deviation), mean)
        case "uniform", [low, high]:
            return b.add(b.mul(noise(UNIFORM), b.sub(high, low)), low)
        case "exponential", [rate]:
            return b.div(noise(EXPONENTIAL), rate)
    return b.mul(_gamma(b, parameters[0], noise(NORMAL, 2 * _ATTEMPTS + 1)), parameters[1])


def _gamma(b: Builder, alpha: Value, noise: Value) -> Value:
    """Marsaglia and Tsang's method, which MXNet uses too. It takes the first of several proposals that passes a test.

    The last axis of `noise` holds the proposals, a number for each one's test, and one for an `alpha` below 1.
    """
    alpha = b.unsqueeze(alpha, [-1])
    is_small = b.compare(alpha, "<", 1)
    x, rest = b.split(noise, [_ATTEMPTS, _ATTEMPTS + 1], -1)
    tests, last = b.split(b.div(b.add(b.op("Erf", b.div(rest, math.sqrt(2))), 1), 2), [_ATTEMPTS, 1], -1)
    d = b.add(b.sub(alpha, 1 / 3), b.cast(is_small, alpha.dtype))
    v = b.pow(b.op("Relu", b.add(b.div(x, b.op("Sqrt", b.mul(d, 9))), 1)), 3)
    bound = b.add(b.div(b.mul(x, x), 2), b.mul(d, b.add(b.sub(1, v), b.op("Log", v))))
    proposals, passes = (b.split(y, [1] * _ATTEMPTS, -1) for y in (v, b.sub(bound, b.op("Log", tests))))
    chosen = b.const(1, alpha.dtype)
    for proposal, margin in zip(proposals[::-1], passes[::-1], strict=True):
        chosen = b.where(b.compare(margin, ">", 0), proposal, chosen)
    return b.squeeze(b.mul(b.mul(d, chosen), b.where(is_small, b.pow(last, b.div(1, alpha)), 1)), [-1])


@ops.register(*(f"_sample_{kind}" for kind in _PARAMETERS))
def sample(b: Builder, op: Op) -> Value:
    """Its noise is [an input](../mxnet.md#random-operators)."""
    kind, each = op.type.removeprefix("_sample_"), op.integers("shape", ())
    parameters = op.take(len(_PARAMETERS[kind]))
    shape, dtype = [*parameters[0].shape, *each], dtype_of(op)
    return _draw(b, op, kind, [b.align(b.cast(x, dtype), len(shape), 0) for x in parameters], shape)


def _given_shape(op: Op) -> Sequence[Dim]:
    """That of the one input, if there is one: a tensor to imitate, or the one that the result is combined with."""
    shape = op.integers("shape", ())
    if op.take(0, 1):
        return op.inputs[0].shape
    if min(shape, default=0) < 1:
        raise Unsupported("its shape is left open, and no tensor of the same shape is at hand")
    return shape


@ops.register(*(f"_random_{kind}{ending}" for kind in _PARAMETERS for ending in ("", "_like")))
def random(b: Builder, op: Op) -> Value:
    """Its noise is [an input](../mxnet.md#random-operators)."""
    kind = op.type.split("_")[2]
    dtype = dtype_of(op, op.take(1)[0].dtype if op.type.endswith("_like") else np.float32)
    parameters = [b.const(op.number(key, default), dtype) for key, default in _PARAMETERS[kind].items()]
    return _draw(b, op, kind, parameters, _given_shape(op))


@ops.register("_npi_normal", "_npi_uniform")
def numpy_random(b: Builder, op: Op) -> Value:
    """Its noise is [an input](../mxnet.md#random-operators)."""
    kind, dtype = op.type.removeprefix("_npi_"), dtype_of(op)
    tensors = iter(op.take(sum(not op.has(key) for key in _PARAMETERS[kind])))
    parameters = [b.const(op.number(key), dtype) if op.has(key) else next(tensors) for key in _PARAMETERS[kind]]
    parameters = [b.cast(x, dtype) for x in parameters]
    shape = op.integers("size") if op.has("size") else functools.reduce(b.add, parameters).shape
    return _draw(b, op, kind, parameters, shape)


@ops.register("_sample_multinomial")
def multinomial(b: Builder, op: Op) -> list[Value]:
    """At opset 11 or newer. Its noise is [an input](../mxnet.md#random-operators)."""
    op.ignore("get_prob")
    each, dtype, (chances,) = op.integers("shape", ()), dtype_of(op, np.int32), op.take(1)
    if not chances.rank:
        raise InvalidNode("its probabilities have no axis")
    shape = [*chances.shape[:-1], *each] or [1]
    chances = b.unsqueeze(chances, range(chances.rank - 1, len(shape)))
    noise = b.cast(op.context(Context).noise.draw(b, op.node, shape, UNIFORM), chances.dtype)
    bounds = b.slice(b.op("CumSum", chances, b.const(len(shape), np.int64)), {-1: slice(-1)})
    index = b.reduce("Sum", b.cast(b.compare(bounds, "<", b.unsqueeze(noise, [-1])), np.float32), [-1])
    is_chosen = b.compare(index, "==", b.positions(chances.shape[-1], np.float32))
    chance = b.reduce("Sum", b.where(is_chosen, chances, 0), [-1], keep=False)
    return [b.cast(b.squeeze(index, [-1]), dtype), b.op("Log", chance)]
