"""Converting a model to float16, with float32 kept at its boundary and wherever float16 is not enough."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._optimize.passes.network import Network, RewriteFailed, constant, names_of, using_library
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
    stored = network.graph.initializers
    peaks = {name: peak for name, value in stored.items() if (peak := _peak(value)) is not None}
    peaks |= {name: found.peak for name, found in ranges.items()}
    sizes: set[str] = set()
    unfit = []
    for node in network.graph:
        computed = [name for name in names_of(node.inputs) if name not in stored]
        if node.op_type in ("Shape", "Size") or (computed and sizes.issuperset(computed)):
            sizes.update(names_of(node.outputs))
        floats = [name for name in names_of([*node.inputs, *node.outputs]) if name in peaks]
        fits = all(_fits(peaks[name]) and name not in sizes for name in floats)
        if floats and not (fits and _takes_half(node, network.opset)):
            unfit.append(str(node.name))
    return unfit


def _peak(value: ir.Value) -> float | None:
    """The largest magnitude in a float32 initializer. None for any other tensor."""
    array = constant(value)
    if array is None or array.dtype != np.float32:
        return None
    return float(max(-array.min(initial=0), array.max(initial=0)))


def _fits(peak: float) -> bool:
    return peak == 0 or _SMALLEST <= peak <= _LARGEST


def _takes_half(node: ir.Node, opset: int) -> bool:
    if node.domain or "QuantizeLinear" in node.op_type or node.op_type == "DequantizeLinear":
        return False
    constraints = onnx.defs.get_schema(node.op_type, opset).type_constraints
    return any("tensor(float16)" in constraint.allowed_type_strs for constraint in constraints)


def in_half(network: Network, kept: Collection[str]) -> Network:
    """The network computing in float16, except in the `kept` nodes."""
    if list(network.graph.subgraphs()):
        raise RewriteFailed("values inside If, Loop and Scan cannot be watched for overflow")
    onnxruntime()
    from onnxruntime.transformers import float16

    source = network.copy()
    _separate_constants(source, kept)
    with using_library():
        converted = float16.convert_float_to_float16(
            source.whole(), keep_io_types=True, disable_shape_infer=True, node_block_list=list(kept)
        )
    result = network.rebuilt(converted)
    _skip_round_trips(result, {node.name for node in network.graph})
    return with_half_weights(result)


def _separate_constants(network: Network, kept: Collection[str]) -> None:
    """Give the kept nodes their own copy of a shared constant, which the converter would otherwise round for all."""
    for name, value in list(network.graph.initializers.items()):
        uses = [use for use in value.uses() if use.node.name in kept]
        if 0 < len(uses) < len(value.uses()) and not _fits(_peak(value) or 0):
            own = network.add_constant(f"{name}_float32", np.asarray(constant(value)))
            for node, position in uses:
                node.replace_input_with(position, own)


def _skip_round_trips(network: Network, own: Collection[str | None]) -> None:
    """The converter casts to float16 and back between two float32 nodes, which is where they would overflow."""
    added = {node for node in network.graph if node.op_type == "Cast" and node.name not in own}
    for narrowing in network.graph:
        if narrowing in added and narrowing.attributes.get_int("to") == ir.DataType.FLOAT16:
            for widening in added.intersection(narrowing.successors()):
                widening.replace_input_with(0, narrowing.inputs[0])
                widening.op_type = "Identity"
                widening.attributes.clear()
                for node, position in widening.outputs[0].uses():
                    node.replace_input_with(position, narrowing.inputs[0])
    network.tidy()


def with_half_weights(network: Network) -> Network:
    """Store in float16 each large float32 weight that fits. The nodes that read it still compute in float32."""
    result = network.copy()
    for name, array in network.weights.items():
        value = result.graph.initializers[name]
        if (peak := _peak(value)) is not None and _fits(peak):
            half = result.add_constant(f"{name}_float16", array.astype(np.float16))
            result.replace(value, "Cast", [half], to=ir.DataType.FLOAT)
    result.tidy()
    return result
