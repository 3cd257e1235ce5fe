"""Freeing a batch size that an exporter baked into a graph's constants.

The batch axis is followed through the graph by giving it a size that nothing else has. Where a constant pins it, the
constant is replaced. Which axis of a reshaped tensor holds the batch is a guess, which verification then tests.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from onnxport._base.specs import TensorSpec, concrete, example_sizes
from onnxport._formats.onnx_file import spec_of
from onnxport._optimize.passes.interface import Batch, reshape_inputs
from onnxport._optimize.passes.network import Network, constant, weight

_MARK = 1009
"""The batch is multiplied by this prime, so that every axis which holds it stands out."""
_AHEAD = 32
_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


def free_batch(network: Network, batch: Batch) -> None:
    """Rewrite the nodes. The caller must then declare the shapes of all inputs and outputs again."""
    _Freeing(network, batch).run()


class _Freeing:
    def __init__(self, network: Network, batch: Batch) -> None:
        self._network, self._batch = network, batch
        sizes = example_sizes(network.inputs, {})
        self._inputs = {str(spec.name): list(concrete(spec, sizes)) for spec in network.inputs if spec.shape}
        self._before = _wholly_known(self._types_at(1))
        self._types = self._types_at(_MARK)
        self._after = _wholly_known(self._types)

    def run(self) -> None:
        """Shapes are inferred only a little way ahead of a change, so that the time stays linear."""
        nodes, end = list(self._network.graph), 0
        own = set(nodes)
        for place, node in enumerate(nodes):
            if place >= end:
                self._infer(nodes[place : (end := place + _AHEAD)], own)
            if self._rewrite(node):
                self._infer(nodes[place : (end := place + _AHEAD)], own)
        self._network.tidy()

    def _types_at(self, factor: int) -> dict[str | None, TensorSpec]:
        """When the batch is `factor` times its old size."""
        for name, axis in self._batch.axes.items():
            self._inputs[name][axis] = self._batch.size * factor
        reshape_inputs(self._network, self._inputs)
        return self._network.types()

    def _infer(self, window: Sequence[ir.Node], own: Collection[ir.Node]) -> None:
        """With the nodes that were added for these, and those that compute the sizes which they read."""
        graph, made = onnx.GraphProto(), set[ir.Value]()

        def include(node: ir.Node, depth: int) -> None:
            for value in (value for value in node.inputs if value and value not in made):
                spec, producer = self._types.get(value.name), value.producer()
                holds_sizes = spec and spec.dtype in ("int64", "bool") and len(spec.shape or ()) < 2
                if producer and depth and (producer not in own or holds_sizes):
                    include(producer, depth - 1)
                elif value.const_value is not None and weight(value) is None:
                    graph.initializer.append(ir.serde.serialize_tensor(value.const_value))
                    graph.initializer[-1].name = str(value.name)
                elif spec and spec.dtype:
                    data_type = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
                    graph.input.append(helper.make_tensor_value_info(str(value.name), data_type, spec.shape))
                made.add(value)
            graph.node.append(ir.serde.serialize_node(node))
            made.update(node.outputs)

        for node in window:
            include(node, _AHEAD)
        imports = [helper.make_opsetid(*entry) for entry in self._network.model.opset_imports.items()]
        model = helper.make_model(graph, opset_imports=imports)
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        found: dict[str | None, TensorSpec] = {info.name: spec_of(info) for info in model.graph.value_info}
        for name in (value.name for node in window for value in node.outputs):
            self._after.pop(name, None)
            self._types.pop(name, None)
        self._types |= found
        self._after |= _wholly_known(found)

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


def _wholly_known(types: Mapping[str | None, TensorSpec]) -> dict[str | None, list[int]]:
    shapes = {name: spec.shape for name, spec in types.items() if spec.shape is not None}
    return {name: list(map(int, shape)) for name, shape in shapes.items() if str not in map(type, shape)}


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
