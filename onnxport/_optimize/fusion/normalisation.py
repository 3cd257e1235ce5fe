"""Fusing a residual sum with the layer normalisation or the RMS normalisation that follows it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._optimize.fusion.probe import Probe, both_ways, is_same, maker, operands, readers
from onnxport._optimize.passes.network import ORT_DOMAIN, Network, constant

_MOST_STEPS = 5
"""From adding epsilon to multiplying by the weight."""


@dataclass(frozen=True)
class Normalisation:
    residual: ir.Node
    result: ir.Value
    weight: ir.Value
    bias: ir.Value | None
    epsilon: float
    is_centred: bool

    @property
    def watched(self) -> list[ir.Value]:
        return [*operands(self.residual), self.result]


def find_normalisations(graph: ir.Graph) -> list[Normalisation]:
    found = (_layer(node) if node.op_type == "LayerNormalization" else _spelt_out(node) for node in graph)
    return [normalisation for normalisation in found if normalisation]


def _layer(node: ir.Node) -> Normalisation | None:
    x, weight, *bias = operands(node)
    if node.domain or len(node.outputs) > 1 or not (residual := maker(x, "Add")):
        return None
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return Normalisation(residual, node.outputs[0], weight, bias[0] if bias else None, epsilon, True)


def _spelt_out(mean: ir.Node) -> Normalisation | None:
    """From the mean of the squares: back to the sum, and on to the first product with a stored vector."""
    square = maker(mean.inputs[0], "Pow", "Mul") if mean.op_type == "ReduceMean" else None
    if not (square and (shifted := next(readers(mean.outputs[0], "Add"), None))):
        return None
    centring = maker(square.inputs[0], "Sub")
    residual = maker((centring or square).inputs[0], "Add")
    epsilon = next((x for x in map(constant, shifted.inputs) if x is not None and x.size == 1), None)
    node: ir.Node | None = shifted
    for _ in range(_MOST_STEPS):
        node = node and next(readers(node.outputs[0], "Sqrt", "Reciprocal", "Pow", "Div", "Mul"), None)
        if node and residual and epsilon is not None and node.op_type == "Mul" and (weight := _vector_of(node)):
            biased = next(readers(node.outputs[0], "Add"), None) if centring else None
            bias = _vector_of(biased) if biased else None
            result = (biased if biased and bias else node).outputs[0]
            return Normalisation(residual, result, weight, bias, float(epsilon.item()), bool(centring))
    return None


def _vector_of(node: ir.Node) -> ir.Value | None:
    stored = ((value, constant(value)) for value, _ in both_ways(node))
    return next((value for value, array in stored if array is not None and array.ndim == 1 and array.size > 1), None)


def fuse_normalisation(network: Network, found: Normalisation, probe: Probe) -> bool:
    """Whether it was fused."""
    total, (first, second) = found.residual.outputs[0], (probe[value] for value in operands(found.residual))
    vectors = [value for value in (found.weight, found.bias) if value]
    if first.ndim != 3 or first.shape != second.shape or any(probe[x].shape != first.shape[2:] for x in vectors):
        return False
    x = first + second
    x = x - x.mean(2, keepdims=True) if found.is_centred else x
    wanted = x / np.sqrt(np.mean(x * x, 2, keepdims=True) + found.epsilon) * probe[found.weight]
    if not (total.uses() and is_same(probe[found.result], wanted + (probe[found.bias] if found.bias else 0))):
        return False
    op_type = "SkipLayerNormalization" if found.is_centred else "SkipSimplifiedLayerNormalization"
    inputs, name = [*found.residual.inputs, *vectors], f"{found.result.name}_fused"
    node = network.add(op_type, inputs, name, 4, domain=ORT_DOMAIN, attributes={"epsilon": found.epsilon})
    node.outputs[1].name = node.outputs[2].name = ""  # the statistics are for training
    for old, new in ((found.result, node.outputs[0]), (total, node.outputs[3])):
        network.substitute(old, new)
        probe.note(new, old)
    return True
