"""The ways to quantise a model, and simulating one on a single layer to see how much that layer minds.

Without VNNI, x86 kernels add two products of unsigned activations and signed weights in 16 bits, which full-range
weights overflow. So every recipe has 7-bit signed weights, or unsigned ones, or computes in float32.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxport._optimize.passes.layers import Layer, bytes_in, rounded
from onnxport._optimize.passes.network import Network, names_of, using_library
from onnxport._optimize.passes.ranges import Ranges
from onnxport._runtime.ort import onnxruntime

PER_CHANNEL_OPSET = 13
"""From here on, DequantizeLinear takes a scale for each channel."""
_FOLLOWERS = (
    *("Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Split"),
)
"""Static recipes quantise these too when all that they read is quantised, which spares converting back and forth."""


@dataclass(frozen=True)
class Recipe:
    name: str
    kind: Literal["static", "dynamic", "weights"]
    op_types: Sequence[str] | None
    """The layers that it can quantise. None means all."""
    opset: int
    """The oldest that has its operators."""
    is_unsigned: bool = False

    def covered(self, layers: Sequence[Layer]) -> list[Layer]:
        return [layer for layer in layers if self.op_types is None or layer.op_type in self.op_types]

    def suits(self, layers: Sequence[Layer], opset: int) -> bool:
        """Static recipes pay where convolutions do the work, and dynamic ones would slow those down."""
        if opset < self.opset or bytes_in(self.covered(layers)) < bytes_in(layers) / 2:
            return False
        convolving = sum(layer.work for layer in layers if layer.op_type == "Conv")
        return self.kind != "static" or convolving > sum(layer.work for layer in layers) / 4


_STATIC, _DYNAMIC = ("Conv", "Gemm", "MatMul"), ("Gemm", "MatMul", "Gather")
RECIPES = (
    Recipe("static, 7-bit weights", "static", _STATIC, PER_CHANNEL_OPSET),
    Recipe("static, unsigned weights", "static", _STATIC, PER_CHANNEL_OPSET, is_unsigned=True),
    Recipe("dynamic, 7-bit weights", "dynamic", _DYNAMIC, 11),
    Recipe("dynamic, unsigned weights", "dynamic", _DYNAMIC, 11, is_unsigned=True),
    Recipe("int8 weights, float32 arithmetic", "weights", None, 7),
)


def quantised(network: Network, recipe: Recipe, layers: Sequence[Layer], ranges: Ranges) -> Network:
    """The network with these layers in int8, and all others as they were."""
    if recipe.kind == "weights":
        return _with_int8_weights(network, layers)
    onnxruntime()
    from onnxruntime import quantization as tools
    from onnxruntime.quantization import calibrate, onnx_quantizer, quant_utils

    names = {name for layer in layers for name in layer.nodes}
    weight_type = tools.QuantType.QUInt8 if recipe.is_unsigned else tools.QuantType.QInt8
    shared = {"per_channel": True, "reduce_range": not recipe.is_unsigned, "nodes_to_exclude": []}
    shared |= {"weight_qType": weight_type, "activation_qType": tools.QuantType.QUInt8}
    with using_library():
        model = network.whole()
        quant_utils.add_infer_metadata(model)  # or it would save the model and infer its shapes again
        if recipe.kind == "static":
            bounds = {name: tuple(map(np.float32, _bounds(ranges, name))) for name in ranges}
            quantiser = tools.QDQQuantizer(
                model,
                tensors_range=calibrate.TensorsData(tools.CalibrationMethod.MinMax, bounds),
                nodes_to_quantize=_with_followers(network, names, ranges),
                op_types_to_quantize=[*_STATIC, *_FOLLOWERS],
                extra_options={"WeightSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
                **shared,
            )
        else:
            quantiser = onnx_quantizer.ONNXQuantizer(
                model,
                mode=tools.QuantizationMode.IntegerOps,
                static=False,
                tensors_range=None,
                nodes_to_quantize=[*names, *(f"{name}_MatMul" for name in names)],  # it renames what was a Gemm
                op_types_to_quantize=["MatMul", "Gather"],
                extra_options={"MatMulConstBOnly": True, "EnableSubgraph": True, "WeightSymmetric": True},
                **shared,
            )
        del model
        result = network.rebuilt(quantiser.quantize_model())
    _guard_float_layers(result)
    return result


def _bounds(ranges: Ranges, name: str) -> tuple[float, float]:
    low, high = np.nan_to_num(np.array([ranges[name].lows.min(), ranges[name].highs.max()], np.float32))
    return min(float(low), 0.0), max(float(high), 0.0)


def _with_followers(network: Network, layers: Collection[str], ranges: Ranges) -> list[str]:
    names, in_int8 = [], set[str]()
    for node in network.graph:
        computed = [name for name in names_of(node.inputs) if name in ranges]
        follows = node.op_type in _FOLLOWERS and computed and in_int8.issuperset(computed)
        adds_constant = node.op_type in ("Add", "Concat") and len(computed) < len(node.inputs)
        if node.name in layers or (follows and not adds_constant):
            names.append(str(node.name))
            in_int8.update(() if node.op_type in ("Gemm", "MatMul") else names_of(node.outputs))
    return names


def _guard_float_layers(network: Network) -> None:
    """On loading, ONNX Runtime quantises a float layer that lies between quantised ones. A copy in between stops it."""
    dequantised = {node.outputs[0] for node in network.graph if node.op_type == "DequantizeLinear"}
    for node in [node for node in network.graph if node.op_type in ("Conv", "ConvTranspose", "Gemm")]:
        x, kernel = node.inputs[:2]
        if x and x in dequantised and kernel not in dequantised:
            node.replace_input_with(0, network.add_node("Sum", [x], f"{x.name}_copy"))
    network.tidy()


def _with_int8_weights(network: Network, layers: Sequence[Layer]) -> Network:
    """Runtimes fold Cast and Mul on loading, as they would not fold DequantizeLinear, so no speed is lost."""
    result, weights = network.copy(), network.weights
    for layer in layers:
        steps, scales = rounded(weights[layer.weight], layer.axis, 127)
        stored = result.add_constant(f"{layer.weight}_int8", steps)
        widened = result.add_node("Cast", [stored], f"{layer.weight}_steps", to=ir.DataType.FLOAT)
        scale = result.add_constant(f"{layer.weight}_scale", scales)
        result.replace(result.graph.initializers[layer.weight], "Mul", [widened, scale])
    result.tidy()
    return result


def simulate(trial: Network, source: Network, recipe: Recipe, layer: Layer, ranges: Ranges) -> None:
    """Make `trial` round in one layer as the recipe would. `source` has the values of the weights."""
    is_one_scale = recipe.kind == "dynamic" and layer.op_type == "Gather"
    limit = 127 if recipe.is_unsigned or recipe.kind == "weights" or is_one_scale else 64
    steps, scales = rounded(source.weights[layer.weight], None if is_one_scale else layer.axis, limit)
    trial.graph.initializers[layer.weight].const_value = ir.Tensor(steps * scales)
    if recipe.kind == "weights" or layer.op_type == "Gather":
        return
    for node in [node for node in trial.graph if node.name in layer.nodes]:
        x, made = node.inputs[0], node.outputs[0]
        if recipe.kind == "dynamic":
            parts = [trial.new_value(f"{made.name}_{part}") for part in ("steps", "scale", "zero")]
            trial.graph.append(ir.node("DynamicQuantizeLinear", [x], outputs=parts))
            node.replace_input_with(0, trial.add_node("DequantizeLinear", parts, f"{made.name}_input"))
        elif x and x.name in ranges and made.name in ranges:
            parts = _quantise(trial, x, _bounds(ranges, str(x.name)))
            node.replace_input_with(0, trial.add_node("DequantizeLinear", parts, f"{made.name}_input"))
            if node.op_type == "Conv":
                readers = made.consumers()
                is_clipped = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
                bounds = _bounds(ranges, str((readers[0].outputs[0] if is_clipped else made).name))
                exact = trial.add_node("Conv", node.inputs, f"{made.name}_exact", **node.attributes)
                trial.replace(made, "DequantizeLinear", _quantise(trial, exact, bounds))
    trial.tidy()


def _quantise(network: Network, source: ir.Value, bounds: tuple[float, float]) -> list[ir.Value]:
    """The steps, the scale and the zero point, as DequantizeLinear takes them."""
    step = (bounds[1] - bounds[0]) / 255 or 1.0
    scale = network.add_constant(f"{source.name}_scale", np.array(step, np.float32))
    zero = network.add_constant(f"{source.name}_zero", np.array(round(-bounds[0] / step), np.uint8))
    return [network.add_node("QuantizeLinear", [source, scale, zero], f"{source.name}_steps"), scale, zero]
