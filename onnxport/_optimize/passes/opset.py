"""Moving a model to another opset.

onnx's converter is used to go up. Going down, it fails on common operators, so each node is fitted to the older
schema here, and the converter is only the fallback.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, version_converter

from onnxport._base.problems import Problem, UnsupportedError
from onnxport._base.specs import Array, TensorSpec
from onnxport._optimize.passes.network import Attribute, Network, RewriteFailed, constant, names_of, using_library

_OLDER_ATTRIBUTES = {"constant_value": "value", "K": "k"}
"""Inputs whose name was another when they were attributes."""
_IDLE_ATTRIBUTES = ("allowzero", "num_outputs", "stash_type", "saturate")
"""An older node does the same without these, except in rare cases that verification shows."""


class _NoOlderForm(Exception):
    """The message says what the older opset lacks."""


def at_opset(network: Network, opset: int) -> Network:
    if network.opset == opset:
        return network
    if 0 < network.opset < opset:
        try:
            result = _converted(network, opset)
        except RewriteFailed as error:
            message = f"onnx's converter cannot move it from opset {network.opset} to {opset} ({error})."
            raise UnsupportedError("wrong_opset", message, advice="Try another --opset.") from None
    else:
        result, problems = _lowered(network, opset)
        if problems:
            try:
                result = _converted(network, opset)
                with using_library():
                    onnx.checker.check_model(result.shell())
            except RewriteFailed:
                raise UnsupportedError.of(problems) from None
    imports = [helper.make_opsetid(*entry) for entry in result.model.opset_imports.items()]
    needed = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    result.model.ir_version = needed if opset < network.opset else max(needed, network.model.ir_version)
    return result


def _converted(network: Network, opset: int) -> Network:
    with using_library():
        result = network.rebuilt(version_converter.convert_version(network.shell(), opset), network.weights)
    result.model.opset_imports[""] = opset
    return result


def _lowered(source: Network, opset: int) -> tuple[Network, list[Problem]]:
    network = source.copy()
    lowering = _Lowering(network, opset)
    failed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in [node for graph in reversed(list(network.model.graphs())) for node in graph if not node.domain]:
        try:
            lowering.lower(node, is_nested=node.graph is not network.graph)
        except _NoOlderForm as error:
            failed[node.op_type, str(error)].append(node.name or str(node.outputs[0].name))
    network.tidy()
    network.model.opset_imports[""] = opset
    problems = [
        Problem("needs_opset", f"opset {opset} {lack}. Choose a higher --opset.", None, op, len(names), names[0])
        for (op, lack), names in failed.items()
    ]
    return network, problems


class _Lowering:
    def __init__(self, network: Network, opset: int) -> None:
        self._network, self._opset, self._types = network, opset, network.types()
        self._definitions: dict[str, Callable[[ir.Node], ir.Value]] = {
            "LayerNormalization": self._layer_normalization,
            "Gelu": self._gelu,
            "HardSwish": self._hard_swish,
            "GreaterOrEqual": self._or_equal,
            "LessOrEqual": self._or_equal,
        }

    def lower(self, node: ir.Node, *, is_nested: bool) -> None:
        new = onnx.defs.get_schema(node.op_type, self._network.opset)
        if new.since_version <= self._opset:
            return
        try:
            old = onnx.defs.get_schema(node.op_type, self._opset)
        except onnx.defs.SchemaError:
            if is_nested or node.op_type not in self._definitions or len(node.outputs) > 1:
                raise _NoOlderForm("has no such operator") from None
            self._network.replace(node.outputs[0], "Identity", [self._definitions[node.op_type](node)])
            return
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and self._opset < 13 <= new.since_version:
            self._along_last_axis(node, is_nested)
            return
        if node.op_type == "Shape" and node.attributes and self._opset < 15 and not is_nested:
            self._part_of_shape(node)
            return
        if node.op_type == "Resize" and 11 <= self._opset < 13:  # `roi` and `scales` could not be left out
            empty = self._network.add_constant("empty", np.zeros(0, np.float32))
            for position, value in enumerate(node.inputs):
                node.replace_input_with(position, value or empty)
        _fit_attributes(node, new, old)
        if node.op_type == "Gemm" and len(node.inputs) < old.min_input:
            node.resize_inputs(3)
            node.replace_input_with(2, self._number(0, node))
        _fit_inputs(node, new, old)
        if self._opset < 11 and (rank := self._rank(node)):
            _count_axes_from_start(node, rank)

    def _first_input(self, node: ir.Node) -> TensorSpec:
        name = next(iter(names_of(node.inputs[:1])), None)
        return self._types.get(name) or TensorSpec(name, None)

    def _rank(self, node: ir.Node) -> int | None:
        shape = self._first_input(node).shape
        return None if shape is None else len(shape)

    def _number(self, value: float, node: ir.Node) -> ir.Value:
        return self._network.add_constant("number", np.array(value, self._first_input(node).dtype or "float32"))

    def _step(self, node: ir.Node) -> Callable[..., ir.Value]:
        """A function that adds one of the nodes that take the place of `node`."""

        def add(op_type: str, *operands: ir.Value | float, **attributes: Attribute) -> ir.Value:
            inputs = [x if isinstance(x, ir.Value) else self._number(x, node) for x in operands]
            return self._network.add_node(op_type, inputs, f"{node.outputs[0].name}_{op_type.lower()}", **attributes)

        return add

    def _along_last_axis(self, node: ir.Node, is_nested: bool) -> None:
        """Before opset 13 these operators flatten every axis from `axis` on, so that axis must be the last."""
        add, rank, axis = self._step(node), self._rank(node), node.attributes.get_int("axis", -1)
        node.attributes.add(ir.AttrInt64("axis", rank - 1 if rank else -1))
        if axis == -1 or axis + 1 == rank:
            return
        if rank is None or is_nested:
            raise _NoOlderForm("applies it only to the last axis")
        order = list(range(rank))
        order[axis], order[-1] = order[-1], order[axis]
        result = add(node.op_type, add("Transpose", *node.inputs, perm=order), axis=rank - 1)
        self._network.replace(node.outputs[0], "Transpose", [result], perm=order)

    def _part_of_shape(self, node: ir.Node) -> None:
        start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", 2**31 - 1)
        network, part, whole = self._network, node.outputs[0], self._step(node)("Shape", *node.inputs)
        if self._opset < 10:
            network.replace(part, "Slice", [whole], starts=[start], ends=[end])
        else:
            bounds = [network.add_constant(f"{part.name}_bound", np.array([at], np.int64)) for at in (start, end)]
            network.replace(part, "Slice", [whole, *bounds])

    def _layer_normalization(self, node: ir.Node) -> ir.Value:
        add, axis, rank = self._step(node), node.attributes.get_int("axis", -1), self._rank(node)
        if axis >= 0 and rank is None:
            raise _NoOlderForm("has no such operator")
        axes = list(range(axis % rank, rank) if rank else range(axis, 0))
        (x, scale, *bias), epsilon = node.inputs, node.attributes.get_float("epsilon", 1e-5)
        centred = add("Sub", x, add("ReduceMean", x, axes=axes))
        variance = add("ReduceMean", add("Pow", centred, 2), axes=axes)
        scaled = add("Mul", add("Div", centred, add("Sqrt", add("Add", variance, epsilon))), scale)
        return add("Add", scaled, *bias) if any(bias) else scaled

    def _gelu(self, node: ir.Node) -> ir.Value:
        add, x = self._step(node), node.inputs[0]
        if node.attributes.get_string("approximate") == "tanh":
            cubic = add("Add", x, add("Mul", add("Pow", x, 3), 0.044715))
            gate = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            gate = add("Erf", add("Div", x, math.sqrt(2)))
        return add("Mul", add("Mul", x, add("Add", gate, 1)), 0.5)

    def _hard_swish(self, node: ir.Node) -> ir.Value:
        add, x = self._step(node), node.inputs[0]
        return add("Mul", x, add("HardSigmoid", x, alpha=1 / 6, beta=0.5))

    def _or_equal(self, node: ir.Node) -> ir.Value:
        add = self._step(node)
        return add("Or", add(node.op_type.removesuffix("OrEqual"), *node.inputs), add("Equal", *node.inputs))


def _fit_attributes(node: ir.Node, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
    for name in [name for name in node.attributes if name not in old.attributes]:
        value = node.attributes.pop(name).value
        if name in _IDLE_ATTRIBUTES or (name == "dilations" and set(value) == {1}):
            continue
        if value != ir.serde.deserialize_attribute(new.attributes[name].default_value).value:
            raise _NoOlderForm(f"lacks its attribute {name}")


def _fit_inputs(node: ir.Node, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
    """Many inputs were once attributes of the same name."""
    for formal, given in list(zip(new.inputs, node.inputs, strict=False))[old.max_input :]:
        key, value = _OLDER_ATTRIBUTES.get(formal.name, formal.name), constant(given)
        if given and value is None:
            raise _NoOlderForm(f"cannot take {formal.name} from a computed tensor")
        if value is None or (formal.name == "steps" and (value == 1).all()):
            continue
        if key not in old.attributes:
            raise _NoOlderForm(f"lacks its input {formal.name}")
        node.attributes.add(_as_attribute(key, value, old.attributes[key].type))
    node.resize_inputs(min(len(node.inputs), old.max_input))


def _count_axes_from_start(node: ir.Node, rank: int) -> None:
    """Negative axes came with opset 11."""
    if (axis := node.attributes.get_int("axis", 0)) < 0 and node.op_type != "OneHot":
        node.attributes.add(ir.AttrInt64("axis", axis + rank))
    if axes := node.attributes.get_ints("axes"):
        total = rank + len(axes) if node.op_type == "Unsqueeze" else rank
        node.attributes.add(ir.AttrInt64s("axes", [axis % total for axis in axes]))


def _as_attribute(name: str, value: Array, kind: onnx.defs.OpSchema.AttrType) -> ir.Attr:
    if kind == onnx.defs.OpSchema.AttrType.INTS:
        return ir.AttrInt64s(name, value.reshape(-1).tolist())
    if kind == onnx.defs.OpSchema.AttrType.FLOAT:
        return ir.AttrFloat32(name, float(value.item()))
    return ir.AttrInt64(name, int(value.item()))
