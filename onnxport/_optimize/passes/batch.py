"""Freeing a batch size that an exporter baked into a graph's constants.

The batch axis is followed through the graph by giving it a size that nothing else has. Where a constant pins it, the
constant is replaced. Which axis of a reshaped tensor holds the batch is a guess, which verification then tests.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from onnxport._base.specs import Dim, example_sizes, size_of
from onnxport._formats.onnx_file import input_specs
from onnxport._optimize.passes.interface import Batch, reshape_inputs
from onnxport._optimize.passes.network import Network, attribute_of

_MARK = 1009
"""The batch is multiplied by this prime, so that every axis which holds it stands out."""
_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}

Shapes = Mapping[str, tuple[int, ...]]


def free_batch(network: Network, batch: Batch) -> None:
    """Rewrite the nodes only. The caller declares the inputs' new shapes."""
    _Freeing(network, batch).run()


class _Freeing:
    def __init__(self, network: Network, batch: Batch) -> None:
        self._network, self._batch = network, batch
        self._before = self._shapes(1)
        self._after = self._shapes(_MARK)

    def run(self) -> None:
        network = self._network
        for index in range(len(network.graph.node)):
            node = network.graph.node[index]
            if self._rewrite(node):
                self._after = self._shapes(_MARK)
        network.tidy()

    def _shapes(self, factor: int) -> Shapes:
        """The shapes that are wholly known when the batch is `factor` times its old size."""
        trial, specs = self._network.copy(), input_specs(self._network.model)
        sizes = example_sizes(specs, {})
        shapes = {str(spec.name): [size_of(dim, sizes) for dim in spec.shape] for spec in specs if spec.shape}
        for name, axis in self._batch.axes.items():
            shapes[name][axis] = self._batch.size * factor
        reshape_inputs(trial, shapes)
        trial.tidy()
        found = {name: spec.shape for name, spec in trial.types().items() if spec.shape is not None}
        return {name: tuple(map(int, shape)) for name, shape in found.items() if all(map(_is_size, shape))}

    def _axis_of(self, name: str) -> int | None:
        pairs = zip(self._before.get(name, ()), self._after.get(name, ()), strict=False)
        return next((axis for axis, (before, after) in enumerate(pairs) if after == before * _MARK > 0), None)

    def _rewrite(self, node: onnx.NodeProto) -> bool:
        """Whether the node was changed."""
        carrier = next((name for name in node.input if self._axis_of(name) is not None), None)
        if node.op_type == "Reshape" and len(node.input) == 2:
            return self._reshape(node)
        if carrier is None:
            return False
        axis = self._axis_of(carrier) or 0
        if node.op_type == "Concat":
            joined = attribute_of(node, "axis", 0) % len(self._before[carrier])
            return joined != axis and self._repeat(node, range(len(node.input)), axis, carrier)
        if node.op_type in _STATES:
            return self._repeat(node, _STATES[node.op_type], 0 if attribute_of(node, "layout", 0) else 1, carrier)
        sizes = self._network.constant(node.input[3]) if node.op_type == "Resize" and len(node.input) == 4 else None
        if sizes is not None and len(sizes) == len(self._before[carrier]):
            node.input[3] = self._sizes(sizes.tolist(), axis, carrier, axis)
            return True
        return False

    def _reshape(self, node: onnx.NodeProto) -> bool:
        source, constant = node.input[0], self._network.constant(node.input[1])
        if constant is None or not constant.size:
            return False
        target, axis = constant.tolist(), self._axis_of(source)
        if axis is not None and node.output[0] in self._before:
            shape = self._before[node.output[0]]
            place = _place_in(shape, self._before[source], axis, self._batch.size)
        elif source not in self._after and target[0] == self._batch.size:
            axis, place, shape = 0, 0, ()  # inference has lost track, so the usual layout is assumed
        else:
            return False
        if target[place] == -1 or (target[place] == 0 and place == axis):
            return False
        if -1 not in target:
            target[place] = -1
        elif place == axis and (not shape or shape[place] == self._before[source][axis]):
            target[place] = 0  # copies the input's size
        else:
            target = [-1 if index == place else size for index, size in enumerate(shape)]
        node.input[1] = self._network.add_constant(f"{node.output[0]}_shape", np.array(target, np.int64))
        for attribute in node.attribute:
            if attribute.name == "allowzero":
                attribute.i = 0
        return True

    def _repeat(self, node: onnx.NodeProto, positions: Sequence[int], axis: int, carrier: str) -> bool:
        """Give a batch axis to the inputs that lack one, such as a class token or an initial state."""
        network, source_axis = self._network, self._axis_of(carrier) or 0
        names = {position: node.input[position] for position in positions if position < len(node.input)}
        fixed = {p: name for p, name in names.items() if name in self._after and self._axis_of(name) is None}
        for position, name in fixed.items():
            shape = self._before[name]
            if shape[axis] > 1:
                first = network.add_constant(f"{name}_first", np.zeros(1, np.int64))
                name = network.add_node("Gather", [name, first], f"{name}_single", axis=axis)
            sizes = self._sizes([1] * len(shape), axis, carrier, source_axis)
            node.input[position] = network.add_node("Expand", [name, sizes], f"{name}_repeated")
        return bool(fixed)

    def _sizes(self, sizes: Sequence[int], place: int, carrier: str, axis: int) -> str:
        """A tensor that holds `sizes`, but at `place` the size of an axis of `carrier`."""
        network = self._network
        position = network.add_constant(f"{carrier}_batch_axis", np.array([axis], np.int64))
        shape = network.add_node("Shape", [carrier], f"{carrier}_shape")
        batch = network.add_node("Gather", [shape, position], f"{carrier}_batch", axis=0)
        head, tail = (
            [network.add_constant(f"{carrier}_sizes", np.array(part, np.int64))] if part else []
            for part in (sizes[:place], sizes[place + 1 :])
        )
        return network.add_node("Concat", [*head, batch, *tail], f"{carrier}_with_batch", axis=0)


def _is_size(dim: Dim) -> bool:
    return isinstance(dim, int)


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
