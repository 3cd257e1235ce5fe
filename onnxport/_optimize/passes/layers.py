"""The layers whose weights can be quantised, and rounding their weights."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._optimize.passes.network import Network, names_of
from onnxport._optimize.passes.ranges import Ranges

_WEIGHT_INPUTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MatMul", "Gemm"), slice(1, 2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), slice(1, 3)),
    "Gather": slice(0, 1),
}


@dataclass(frozen=True)
class Layer:
    """A large float32 weight, with the nodes that multiply by it or look rows up in it."""

    weight: str
    nodes: tuple[str, ...]
    op_type: str
    axis: int
    """The weight's axis of output channels."""
    size: int
    """The weight's bytes."""
    work: int
    """The multiplications on the samples, roughly."""


def find_layers(network: Network, ranges: Ranges) -> list[Layer]:
    """The nodes must have names of their own."""
    weights = network.weights
    readers: dict[str, list[ir.Node]] = {}
    for node in (node for graph in network.model.graphs() for node in graph if not node.domain):
        for name in names_of(node.inputs[_WEIGHT_INPUTS.get(node.op_type, slice(0))]):
            array = weights.get(name)
            if array is not None and array.dtype == np.float32 and array.ndim > 1 and np.isfinite(array).all():
                readers.setdefault(name, []).append(node)
    layers = []
    for name, nodes in readers.items():
        array, axis = weights[name], _channel_axis(nodes[0], weights[name].ndim)
        results = names_of([node.outputs[0] for node in nodes if node.op_type != "Gather"])
        work = sum(ranges[result].size for result in results if result in ranges) * array.size // array.shape[axis]
        layers.append(Layer(name, tuple(str(node.name) for node in nodes), nodes[0].op_type, axis, array.nbytes, work))
    return layers


def _channel_axis(node: ir.Node, rank: int) -> int:
    if node.op_type == "Gemm":
        return 1 - node.attributes.get_int("transB", 0)
    if node.op_type == "Gather":
        return node.attributes.get_int("axis", 0) % rank
    return {"Conv": 0, "MatMul": rank - 1}.get(node.op_type, 1)


def bytes_in(layers: Iterable[Layer]) -> int:
    return sum(layer.size for layer in layers)


def rounded(array: Array, axis: int | None, limit: int) -> tuple[Array, Array]:
    """Whole numbers from `-limit` to `limit`, and the scale of each channel, or of all if `axis` is None."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    peaks = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    scales = np.where(peaks > limit * math.ldexp(1, -126), peaks / limit, 1).astype(np.float32)
    steps = array / scales
    return np.rint(steps, out=steps).astype(np.int8), scales
