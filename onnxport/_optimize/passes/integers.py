"""Layers in int8 with a scale for each channel, in standard operators.

Without VNNI, x86 kernels add two products of unsigned activations and signed weights in 16 bits, which full-range
weights overflow. So integer arithmetic gets signed weights of 7 bits, or unsigned ones.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._optimize.passes.layers import Layer, replace_product, uses_of
from onnxport._optimize.passes.network import Network
from onnxport._optimize.passes.rounding import by_channel

SEVEN_BITS, EIGHT_BITS = 64, 127
_FLOAT = ir.DataType.FLOAT


def store_in_int8(network: Network, layer: Layer, array: Array) -> None:
    """Runtimes fold Cast and Mul on loading, as they would not fold DequantizeLinear, so no speed is lost."""
    steps, scales = by_channel(array, layer.axis, EIGHT_BITS)
    stored = network.add_constant(f"{layer.weight}_int8", steps)
    widened = network.add_node("Cast", [stored], f"{layer.weight}_steps", to=_FLOAT)
    scale = network.add_constant(f"{layer.weight}_scale", scales)
    network.replace(network.graph.initializers[layer.weight], "Mul", [widened, scale])


def compute_in_int8(network: Network, layer: Layer, array: Array, *, is_unsigned: bool) -> None:
    """Dynamic quantisation of a matrix: each product rounds its input by the range that it has in that run."""
    name, nodes = layer.weight, [use.node for use in uses_of(network.graph.initializers[layer.weight])]
    may_saturate = not is_unsigned and any(node.op_type != "Gather" for node in nodes)
    steps, scales = by_channel(array.T if layer.axis else array, 0, SEVEN_BITS if may_saturate else EIGHT_BITS)
    steps = steps.view(np.uint8) ^ np.uint8(128) if is_unsigned else steps
    zero = network.add_constant(f"{name}_zero", np.array(128 * is_unsigned, steps.dtype))
    scale = network.add_constant(f"{name}_scale", scales.reshape(-1))
    is_table = any(node.op_type == "Gather" for node in nodes)
    stored = network.add_constant(f"{name}_int8", steps if is_table else steps.T)
    columns = network.add_node("Transpose", [stored], f"{name}_columns", perm=[1, 0]) if is_table else stored
    for node in nodes:
        if node.op_type == "Gather":
            _look_up(network, node, stored, scale, 128 * is_unsigned)
        else:
            _multiply(network, node, columns, scale, zero)


def _multiply(network: Network, node: ir.Node, columns: ir.Value, scale: ir.Value, zero: ir.Value) -> None:
    """ONNX Runtime makes one kernel of this very pattern."""
    x, name = node.inputs[0], str(node.outputs[0].name)
    assert x is not None
    earlier = (n for n in x.consumers() if n.op_type == "DynamicQuantizeLinear" and n.graph is node.graph)
    rounding = next(earlier, None) or network.add("DynamicQuantizeLinear", [x], f"{x.name}_rounded", 3, beside=node)
    steps, step, start = rounding.outputs
    sums = network.add_node("MatMulInteger", [steps, columns, start, zero], f"{name}_sums", beside=node)
    widened = network.add_node("Cast", [sums], f"{name}_float", beside=node, to=_FLOAT)
    scales = network.add_node("Mul", [step, scale], f"{name}_scales", beside=node)
    replace_product(network, node, network.add_node("Mul", [widened, scales], f"{name}_product", beside=node))


def _look_up(network: Network, node: ir.Node, table: ir.Value, scale: ir.Value, zero: int) -> None:
    indices, name = node.inputs[1], str(node.outputs[0].name)
    rows = network.add_node("Gather", [table, indices], f"{name}_steps", beside=node)
    rows = network.add_node("Cast", [rows], f"{name}_float", beside=node, to=_FLOAT)
    if zero:
        middle = network.add_constant(f"{name}_middle", np.array(zero, np.float32))
        rows = network.add_node("Sub", [rows, middle], f"{name}_signed", beside=node)
    column = network.add_node("Reshape", [scale, network.add_sizes([-1, 1])], f"{name}_column")
    scales = network.add_node("Gather", [column, indices], f"{name}_scales", beside=node)
    network.substitute(node.outputs[0], network.add_node("Mul", [rows, scales], f"{name}_rows", beside=node))
