"""Layers whose weights have a scale for each block: in ONNX Runtime's own operators, or in standard ones."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnxport._base.specs import Array
from onnxport._optimize.passes.layers import Layer, replace_product, uses_of
from onnxport._optimize.passes.network import ORT_DOMAIN, Attribute, Network, weight

JOINING_OPSET = 13
"""From here on, Split takes its sizes as an input."""
_INT8_ARITHMETIC = 4
"""The accuracy level at which MatMulNBits rounds each block of its input to int8, which is what makes it fast."""


def compute_in_blocks(network: Network, layer: Layer, steps: Array, scales: Array, bits: int) -> None:
    """MatMulNBits for the products of a matrix, and GatherBlockQuantized for its look-ups. Both read one tensor."""
    channels, _, size = steps.shape
    unsigned = steps.view(np.uint8) + np.uint8(2 ** (bits - 1))
    stored = network.add_constant(f"{layer.weight}_int{bits}", _packed(unsigned) if bits == 4 else unsigned)
    scale = network.add_constant(f"{layer.weight}_scale", scales)
    for node in [use.node for use in uses_of(network.graph.initializers[layer.weight])]:
        name = f"{node.outputs[0].name}_int{bits}"
        if node.op_type == "Gather":
            table = network.add_node("Reshape", [stored, network.add_sizes([channels, -1])], f"{layer.weight}_rows")
            inputs, op_type, own = [table, node.inputs[1], scale], "GatherBlockQuantized", {"quantize_axis": 1}
        else:
            inputs, op_type = [node.inputs[0], stored, scale], "MatMulNBits"
            own = {"K": layer.width, "N": channels, "accuracy_level": _INT8_ARITHMETIC}
        attributes = {"bits": bits, "block_size": size, **own}
        made = network.add(op_type, inputs, name, beside=node, domain=ORT_DOMAIN, attributes=attributes)
        replace_product(network, node, made.outputs[0])


def join_products(network: Network) -> None:
    """Make one MatMulNBits of those that read the same input, as queries, keys and values do.

    Waking the threads costs as much as a small product, so a language model gains a tenth in speed.
    """
    groups: dict[tuple[object, ...], list[ir.Node]] = defaultdict(list)
    for node in network.graph:
        is_plain = node.op_type == "MatMulNBits" and len(node.inputs) == 3
        if is_plain and all(weight(x) is not None and x and len(x.uses()) == 1 for x in node.inputs[1:]):
            groups[node.inputs[0], *(item.value for item in node.attributes.values() if item.name != "N")].append(node)
    for nodes in (nodes for nodes in groups.values() if len(nodes) > 1):
        first, widths = nodes[0], [node.attributes["N"].as_int() for node in nodes]
        name = f"{first.outputs[0].name}_joined"
        parts = (np.concatenate([np.asarray(weight(node.inputs[place])) for node in nodes]) for place in (1, 2))
        inputs = [first.inputs[0], *(network.add_constant(f"{name}_weights", part) for part in parts)]
        attributes: dict[str, Attribute] = {**first.attributes, "N": sum(widths)}
        (product,) = network.add("MatMulNBits", inputs, name, domain=ORT_DOMAIN, attributes=attributes).outputs
        split = network.add("Split", [product, network.add_sizes(widths)], name, len(nodes), attributes={"axis": -1})
        for node, part in zip(nodes, split.outputs, strict=True):
            network.substitute(node.outputs[0], part)
    network.tidy()


def store_in_int4(network: Network, layer: Layer, shape: tuple[int, ...], steps: Array, scales: Array) -> None:
    """ONNX Runtime makes one fast kernel of DequantizeLinear and MatMul. Any other weight is widened on loading."""
    name, value = layer.weight, network.graph.initializers[layer.weight]
    if len(shape) == 2 and all(use.node.op_type == "MatMul" and use.idx == 1 for use in value.uses()):
        parts = [_int4(network, name, steps.reshape(len(steps), -1).T), network.add_constant(f"{name}_scale", scales.T)]
        network.replace(value, "DequantizeLinear", parts, axis=0, block_size=steps.shape[2])
        return
    widened = network.add_node("Cast", [_int4(network, name, steps)], f"{name}_steps", to=ir.DataType.FLOAT)
    blocks = network.add_node(
        "Mul", [widened, network.add_constant(f"{name}_scale", scales[..., None])], f"{name}_blocks"
    )
    order = [layer.axis, *(axis for axis in range(len(shape)) if axis != layer.axis)]
    inputs = [blocks, network.add_sizes([shape[axis] for axis in order])]
    if layer.axis:
        moved = network.add_node("Reshape", inputs, f"{name}_channels")
        network.replace(value, "Transpose", [moved], perm=np.argsort(order).tolist())
    else:
        network.replace(value, "Reshape", inputs)


def _int4(network: Network, name: str, steps: Array) -> ir.Value:
    value, data = network.new_value(f"{name}_int4"), _packed(steps.reshape(-1).view(np.uint8) & 15).tobytes()
    tensor = TensorProto(name=value.name, dims=steps.shape, data_type=TensorProto.INT4, raw_data=data)
    value.const_value = ir.serde.deserialize_tensor(tensor)
    network.graph.register_initializer(value)
    return value


def _packed(nibbles: Array) -> Array:
    return np.asarray(nibbles[..., ::2] | nibbles[..., 1::2] << 4)
