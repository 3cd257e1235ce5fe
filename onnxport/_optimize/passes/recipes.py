"""The ways to quantise a model, and applying one to some of its layers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from onnxport._base.specs import Array
from onnxport._optimize.passes import blocks, integers, rounding, static
from onnxport._optimize.passes.layers import Layer
from onnxport._optimize.passes.network import Network
from onnxport._optimize.passes.ranges import Ranges
from onnxport._optimize.request import INT4_OPSET


@dataclass(frozen=True)
class Recipe:
    name: str
    kind: Literal["static", "dynamic", "blocks", "weights"]
    """Only `blocks` uses ONNX Runtime's own operators."""
    opset: int
    """The oldest that has its operators."""
    bits: int = 8
    is_unsigned: bool = False

    def covers(self, layer: Layer) -> bool:
        """The other layers stay in float32 under a static recipe, and otherwise have their weights stored in int8."""
        if self.kind == "static":
            return layer.op_type in static.LAYERS
        has_blocks = rounding.block_size(layer.width) is not None
        needs_blocks = self.kind == "blocks" or self.bits == 4
        return (layer.is_matrix or self.kind == "weights") and (has_blocks or not needs_blocks)


RECIPES = (
    Recipe("static, 7-bit weights", "static", static.PER_CHANNEL_OPSET),
    Recipe("static, unsigned weights", "static", static.PER_CHANNEL_OPSET, is_unsigned=True),
    Recipe("dynamic, 7-bit weights", "dynamic", 11),
    Recipe("dynamic, unsigned weights", "dynamic", 11, is_unsigned=True),
    Recipe("int8 blocks, MatMulNBits", "blocks", 7),
    Recipe("int8 weights, float32 arithmetic", "weights", 7),
    Recipe("int4 blocks, MatMulNBits", "blocks", 7, bits=4),
    Recipe("int4 blocks, standard operators", "weights", INT4_OPSET, bits=4),
)


@dataclass
class Quantiser:
    """`ranges` serve the static recipes. `importance` says, for a matrix, how large each of its inputs usually is."""

    network: Network
    layers: Sequence[Layer]
    ranges: Ranges
    importance: Mapping[str, Array]
    unseen: Sequence[Layer] = ()
    """Further layers, which no sample reaches. Every recipe only stores their weights in int8."""
    _blocks: dict[tuple[str, int], tuple[Array, Array]] = field(default_factory=dict)

    def quantised(self, recipe: Recipe, kept: Collection[Layer]) -> Network:
        """The `kept` layers stay in float32 under int8, and have 8 bits under int4."""
        weights = self.network.weights
        if recipe.kind == "static":
            lowered = [layer for layer in self.layers if recipe.covers(layer) and layer not in kept]
            result = static.quantised(self.network, lowered, self.ranges, is_unsigned=recipe.is_unsigned)
        else:
            result = self.network.copy()
            for layer in (layer for layer in self.layers if recipe.bits == 4 or layer not in kept):
                self._lower(result, recipe, layer, weights[layer.weight], 8 if layer in kept else recipe.bits)
        for layer in self.unseen:
            integers.store_in_int8(result, layer, weights[layer.weight])
        result.tidy()
        if recipe.kind == "blocks" and result.opset >= blocks.JOINING_OPSET:
            blocks.join_products(result)
        return result

    def lower_only(self, trial: Network, recipe: Recipe, layers: Sequence[Layer]) -> None:
        """Make a copy of the network round in these layers as the recipe would."""
        weights = self.network.weights
        for layer in layers:
            if recipe.kind == "static":
                static.simulate(trial, layer, weights[layer.weight], self.ranges, is_unsigned=recipe.is_unsigned)
            else:
                self._lower(trial, recipe, layer, weights[layer.weight], recipe.bits)
        trial.tidy()

    def _lower(self, network: Network, recipe: Recipe, layer: Layer, array: Array, bits: int) -> None:
        if not recipe.covers(layer) or (recipe.kind == "weights" and bits == 8):
            integers.store_in_int8(network, layer, array)
        elif recipe.kind == "dynamic":
            integers.compute_in_int8(network, layer, array, is_unsigned=recipe.is_unsigned)
        elif recipe.kind == "blocks":
            blocks.compute_in_blocks(network, layer, *self._in_blocks(layer, array, bits), bits)
        else:
            blocks.store_in_int4(network, layer, array.shape, *self._in_blocks(layer, array, bits))

    def _in_blocks(self, layer: Layer, array: Array, bits: int) -> tuple[Array, Array]:
        if (key := (layer.weight, bits)) not in self._blocks:
            matrix = np.moveaxis(array, layer.axis, 0).reshape(-1, layer.width)
            self._blocks[key] = rounding.by_block(matrix, bits, self.importance.get(layer.weight))
        return self._blocks[key]
