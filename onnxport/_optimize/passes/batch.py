"""Freeing a batch size that an exporter baked into a graph's constants.

The batch axis is followed through the graph by giving it a size that nothing else has. Where a constant pins it, the
constant is replaced. Which axis of a reshaped tensor holds the batch is a guess, which verification then tests.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import concrete, example_sizes
from onnxport._optimize.passes.interface import Batch, reshape_inputs
from onnxport._optimize.passes.network import Network, constant

_MARK = 1009
"""The batch is multiplied by this prime, so that every axis which holds it stands out."""
_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


def free_batch(network: Network, batch: Batch) -> None:
    """Rewrite the nodes. The caller must then declare the shapes of all inputs and outputs again."""
    _Freeing(network, batch).run()


class _Freeing:
    def __init__(self, network: Network, batch: Batch) -> None:
        self._network, self._batch = network, batch
        sizes = example_sizes(network.inputs, {})
        self._inputs = {str(spec.name): list(concrete(spec, sizes)) for spec in network.inputs if spec.shape}
        self._before = self._shapes(1)
        self._after = self._shapes(_MARK)

    def run(self) -> None:
        for node in list(self._network.graph):
            if self._rewrite(node):
                self._network.tidy()
                self._after = self._shapes(_MARK)

    def _shapes(self, factor: int) -> dict[str | None, list[int]]:
        """The shapes that are wholly known when the batch is `factor` times its old size."""
        for name, axis in self._batch.axes.items():
            self._inputs[name][axis] = self._batch.size * factor
        reshape_inputs(self._network, self._inputs)
        found = {name: spec.shape for name, spec in self._network.types().items() if spec.shape is not None}
        return {name: list(map(int, shape)) for name, shape in found.items() if str not in map(type, shape)}

    def _axis_of(self, value: ir.Value) -> int | None:
        pairs = zip(self._before.get(value.name, ()), self._after.get(value.name, ()), strict=False)
        return next((axis for axis, (before, after) in enumerate(pairs) if after == before * _MARK > 0), None)

    def _rewrite(self, node: ir.Node) -> bool:
        """Whether the node was changed."""
        if node.op_type == "Reshape" and len(node.inputs) == 2:
            return self._reshape(node)
        carrier = next((value for value in node.inputs if value and self._axis_of(value) is not None), None)
        if carrier is None:
            return False
        axis, rank = self._axis_of(carrier) or 0, len(self._before[carrier.name])
        if node.op_type == "Concat":
            joined = node.attributes.get_int("axis", 0) % rank
            return joined != axis and self._repeat(node, range(len(node.inputs)), axis, carrier)
        if node.op_type in _STATES:
            return self._repeat(node, _STATES[node.op_type], 0 if node.attributes.get_int("layout") else 1, carrier)
        sizes = constant(node.inputs[3]) if node.op_type == "Resize" and len(node.inputs) == 4 else None
        if sizes is not None and len(sizes) == rank:
            node.replace_input_with(3, self._sizes(sizes.tolist(), axis, carrier))
            return True
        return False

    def _reshape(self, node: ir.Node) -> bool:
        source, sizes, result = node.inputs[0], constant(node.inputs[1]), node.outputs[0].name
        if source is None or sizes is None or not sizes.size:
            return False
        target, axis = sizes.tolist(), self._axis_of(source)
        if axis is not None and result in self._before:
            shape = self._before[result]
            place = _place_in(shape, self._before[source.name], axis, self._batch.size)
        elif source.name not in self._after and target[0] == self._batch.size:
            axis, place, shape = 0, 0, []  # inference has lost track, so the usual layout is assumed
        else:
            return False
        if target[place] == -1 or (target[place] == 0 and place == axis):
            return False
        if -1 not in target:
            target[place] = -1
        elif place == axis and (not shape or shape[place] == self._before[source.name][axis]):
            target[place] = 0  # copies the input's size
        else:
            target = [-1 if index == place else size for index, size in enumerate(shape)]
        node.replace_input_with(1, self._network.add_constant(f"{result}_shape", np.array(target, np.int64)))
        if "allowzero" in node.attributes:
            node.attributes.add(ir.AttrInt64("allowzero", 0))
        return True

    def _repeat(self, node: ir.Node, positions: Sequence[int], axis: int, carrier: ir.Value) -> bool:
        """Give a batch axis to the inputs that lack one, such as a class token or an initial state."""
        network = self._network
        given = {position: value for position, value in enumerate(node.inputs) if value and position in positions}
        fixed = {p: value for p, value in given.items() if value.name in self._after and self._axis_of(value) is None}
        for position, value in fixed.items():
            shape = self._before[value.name]
            if shape[axis] > 1:
                first = network.add_constant(f"{value.name}_first", np.zeros(1, np.int64))
                value = network.add_node("Gather", [value, first], f"{value.name}_single", axis=axis)
            sizes = self._sizes([1] * len(shape), axis, carrier)
            node.replace_input_with(position, network.add_node("Expand", [value, sizes], f"{value.name}_repeated"))
        return bool(fixed)

    def _sizes(self, sizes: Sequence[int], place: int, carrier: ir.Value) -> ir.Value:
        """A tensor that holds `sizes`, but at `place` the size of the batch axis of `carrier`."""
        network, name = self._network, carrier.name
        position = network.add_constant(f"{name}_batch_axis", np.array([self._axis_of(carrier)], np.int64))
        shape = network.add_node("Shape", [carrier], f"{name}_shape")
        batch = network.add_node("Gather", [shape, position], f"{name}_batch", axis=0)
        head, tail = (
            [network.add_constant(f"{name}_sizes", np.array(part, np.int64))] if part else []
            for part in (sizes[:place], sizes[place + 1 :])
        )
        return network.add_node("Concat", [*head, batch, *tail], f"{name}_with_batch", axis=0)


def _place_in(result: Sequence[int], source: Sequence[int], axis: int, size: int) -> int:
    """The axis of a reshaped tensor that holds the batch, which its source has in `axis`."""
    start, end = math.prod(source[:axis]), math.prod(source[: axis + 1])
    starts = [math.prod(result[:index]) for index in range(len(result))]
    alone = [index for index, before in enumerate(starts) if start <= before <= end and result[index] == size]
    if alone:
        return axis if axis in alone and starts[axis] == start else alone[0]
    merged = max(index for index, before in enumerate(starts) if before <= start)
    # With a batch of 1, [steps, 1, width] -> [steps, width] merges it into the steps, since a last axis holds features.
    is_between = 0 < merged == len(result) - 1 and starts[merged] == start and axis < len(source) - 1
    return merged - 1 if is_between else merged
