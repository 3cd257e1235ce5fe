"""Static quantisation by ONNX Runtime's quantiser, and simulating it in one layer to see how much that layer minds."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._optimize.passes.integers import EIGHT_BITS, SEVEN_BITS
from onnxport._optimize.passes.layers import Layer
from onnxport._optimize.passes.network import Network, names_of, using_library
from onnxport._optimize.passes.ranges import Ranges
from onnxport._optimize.passes.rounding import by_channel
from onnxport._runtime.ort import onnxruntime

PER_CHANNEL_OPSET = 13
"""From here on, DequantizeLinear takes a scale for each channel."""
LAYERS = ("Conv", "Gemm", "MatMul")
_FOLLOWERS = (
    *("Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Split"),
)
"""These are quantised too when all that they read is quantised, which spares converting back and forth."""


def quantised(network: Network, layers: Sequence[Layer], ranges: Ranges, *, is_unsigned: bool) -> Network:
    """The network with these layers in int8, and all others as they were."""
    onnxruntime()
    from onnxruntime import quantization as tools
    from onnxruntime.quantization import calibrate, quant_utils

    bounds = {name: tuple(map(np.float32, _bounds(ranges, name))) for name in ranges}
    with using_library():
        model = network.whole()
        quant_utils.add_infer_metadata(model)  # or it would save the model and infer its shapes again
        quantiser = tools.QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=not is_unsigned,
            weight_qType=tools.QuantType.QUInt8 if is_unsigned else tools.QuantType.QInt8,
            activation_qType=tools.QuantType.QUInt8,
            tensors_range=calibrate.TensorsData(tools.CalibrationMethod.MinMax, bounds),
            nodes_to_quantize=_with_followers(network, {name for layer in layers for name in layer.nodes}, ranges),
            nodes_to_exclude=[],
            op_types_to_quantize=[*LAYERS, *_FOLLOWERS],
            extra_options={"WeightSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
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


def simulate(trial: Network, layer: Layer, array: Array, ranges: Ranges, *, is_unsigned: bool) -> None:
    """Make `trial` round in one layer, whose weights are `array`. Call `tidy` afterwards."""
    steps, scales = by_channel(array, layer.axis, EIGHT_BITS if is_unsigned else SEVEN_BITS)
    trial.graph.initializers[layer.weight].const_value = ir.Tensor(steps * scales)
    for node in [node for node in trial.graph if node.name in layer.nodes]:
        x, made = node.inputs[0], node.outputs[0]
        if x and x.name in ranges and made.name in ranges:
            parts = _quantise(trial, x, _bounds(ranges, str(x.name)))
            node.replace_input_with(0, trial.add_node("DequantizeLinear", parts, f"{made.name}_input"))
            if node.op_type == "Conv":
                readers = made.consumers()
                is_clipped = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
                bounds = _bounds(ranges, str((readers[0].outputs[0] if is_clipped else made).name))
                exact = trial.add("Conv", node.inputs, f"{made.name}_exact", attributes=node.attributes).outputs[0]
                trial.replace(made, "DequantizeLinear", _quantise(trial, exact, bounds))


def _quantise(network: Network, source: ir.Value, bounds: tuple[float, float]) -> list[ir.Value]:
    """The steps, the scale and the zero point, as DequantizeLinear takes them."""
    step = (bounds[1] - bounds[0]) / 255 or 1.0
    scale = network.add_constant(f"{source.name}_scale", np.array(step, np.float32))
    zero = network.add_constant(f"{source.name}_zero", np.array(round(-bounds[0] / step), np.uint8))
    return [network.add_node("QuantizeLinear", [source, scale, zero], f"{source.name}_steps"), scale, zero]
