"""Converting a model to float16, with float32 kept at its boundary and wherever float16 is not enough."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx

from onnxport._base.specs import Array
from onnxport._optimize.passes.network import STANDARD_DOMAINS, Network, RewriteFailed, attribute_of, using_library
from onnxport._optimize.passes.ranges import Ranges
from onnxport._runtime.ort import onnxruntime

_LARGEST = 65504 / 2
"""Half of float16's largest number, which leaves room for inputs that were not seen."""
_SMALLEST = 2.0**-14
"""Below this, float16 loses digits."""
DELICATE = (
    *("Softmax", "LogSoftmax", "Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Div", "Sin", "Cos", "Floor", "Ceil"),
    *("LayerNormalization", "InstanceNormalization", "BatchNormalization", "LpNormalization", "LRN"),
    *("ReduceMean", "ReduceSum", "ReduceL2", "ReduceSumSquare", "Sub", "Round", "Less", "Greater", "Equal"),
)
"""Operators that can magnify a rounding error."""


def unfit_nodes(network: Network, ranges: Ranges) -> list[str]:
    """The nodes that touch a value outside float16's range, that compute sizes, or that have no float16 form."""
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in network.graph.initializer} | network.weights
    outside = {name for name, array in stored.items() if array.dtype == np.float32 and not _fits(_peak(array))}
    outside |= {name for name, found in ranges.items() if not _fits(found.peak)}
    floats = ranges.keys() | {name for name, array in stored.items() if array.dtype == np.float32}
    sizes: set[str] = set()
    unfit = []
    for node in network.graph.node:
        computed = [name for name in node.input if name and name not in stored]
        if node.op_type in ("Shape", "Size") or (computed and sizes.issuperset(computed)):
            sizes.update(node.output)
        touched = floats.intersection([*node.input, *node.output])
        if touched and (touched & outside or touched & sizes or not _takes_half(node, network.opset)):
            unfit.append(node.name)
    return unfit


def _peak(array: Array) -> float:
    return float(max(-array.min(initial=0), array.max(initial=0)))


def _fits(peak: float) -> bool:
    return peak == 0 or _SMALLEST <= peak <= _LARGEST


def _takes_half(node: onnx.NodeProto, opset: int) -> bool:
    if node.domain not in STANDARD_DOMAINS or "QuantizeLinear" in node.op_type or node.op_type == "DequantizeLinear":
        return False
    constraints = onnx.defs.get_schema(node.op_type, opset).type_constraints
    return any("tensor(float16)" in constraint.allowed_type_strs for constraint in constraints)


def in_half(network: Network, kept: Collection[str]) -> Network:
    """The network computing in float16, except in the `kept` nodes."""
    if any(attribute.type == attribute.GRAPH for node in network.graph.node for attribute in node.attribute):
        raise RewriteFailed("values inside If, Loop and Scan cannot be watched for overflow")
    onnxruntime()
    from onnxruntime.transformers import float16

    source = network.copy()
    _separate_constants(source, kept)
    with using_library():
        converted = float16.convert_float_to_float16(
            source.whole(), keep_io_types=True, disable_shape_infer=True, node_block_list=list(kept)
        )
    _skip_round_trips(converted.graph, {node.name for node in network.graph.node})
    return with_half_weights(network.rebuilt(converted))


def _separate_constants(network: Network, kept: Collection[str]) -> None:
    """Give the kept nodes their own copy of a shared constant, which the converter would otherwise round for all."""
    converted = {name for node in network.graph.node if node.name not in kept for name in node.input}
    copies: dict[str, str] = {}
    for node in network.graph.node:
        for position, name in enumerate(node.input if node.name in kept else ()):
            array = network.constant(name) if name in converted else None
            if array is not None and array.dtype == np.float32 and not _fits(_peak(array)):
                copies[name] = copies.get(name) or network.add_constant(f"{name}_float32", array)
                node.input[position] = copies[name]


def _skip_round_trips(graph: onnx.GraphProto, own: Collection[str]) -> None:
    """The converter casts to float16 and back between two float32 nodes, which is where they would overflow."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in own]
    narrowed = {n.output[0]: n.input[0] for n in added if attribute_of(n, "to", 0) == onnx.TensorProto.FLOAT16}
    outputs, shortcuts = {info.name for info in graph.output}, {}
    for node in added:
        if node.input[0] in narrowed and node.output[0] in outputs:
            node.CopyFrom(onnx.helper.make_node("Identity", [narrowed[node.input[0]]], list(node.output), node.name))
        elif node.input[0] in narrowed:
            shortcuts[node.output[0]] = narrowed[node.input[0]]
    for node in graph.node:
        node.input[:] = [shortcuts.get(name, name) for name in node.input]


def with_half_weights(network: Network) -> Network:
    """Store in float16 each large float32 weight that fits. The nodes that read it still compute in float32."""
    result = network.copy()
    for name, array in network.weights.items():
        if array.dtype == np.float32 and _fits(_peak(array)):
            half = result.add_constant(f"{name}_float16", array.astype(np.float16))
            del result.weights[name]
            result.add_node("Cast", [half], name, to=onnx.TensorProto.FLOAT)
    result.tidy()
    return result
