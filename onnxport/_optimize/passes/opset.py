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
from onnx import helper, version_converter

from onnxport._base.problems import Problem, UnsupportedError
from onnxport._base.specs import Array
from onnxport._formats.onnx_file import graphs
from onnxport._optimize.passes.network import (
    STANDARD_DOMAINS,
    Network,
    RewriteFailed,
    attribute_of,
    replace_all,
    using_library,
)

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
    needed = max(4, helper.find_min_ir_version_for(list(result.model.opset_import), ignore_unknown=True))
    result.model.ir_version = needed if opset < network.opset else max(needed, network.model.ir_version)
    return result


def _declare(network: Network, opset: int) -> Network:
    others = [entry for entry in network.model.opset_import if entry.domain not in STANDARD_DOMAINS]
    replace_all(network.model.opset_import, [helper.make_opsetid("", opset), *others])
    return network


def _converted(network: Network, opset: int) -> Network:
    with using_library():
        converted = version_converter.convert_version(network.shell(), opset)
    return _declare(network.rebuilt(converted, network.weights), opset)


def _lowered(source: Network, opset: int) -> tuple[Network, list[Problem]]:
    network = source.copy()
    lowering = _Lowering(network, opset)
    failed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for graph in list(graphs(network.graph))[::-1]:
        for node in list(graph.node):
            try:
                lowering.lower(node, is_nested=graph is not network.graph)
            except _NoOlderForm as error:
                failed[node.op_type, str(error)].append(node.name or node.output[0])
    network.tidy()
    problems = [
        Problem("needs_opset", f"opset {opset} {lack}. Choose a higher --opset.", None, op, len(names), names[0])
        for (op, lack), names in failed.items()
    ]
    return _declare(network, opset), problems


class _Lowering:
    def __init__(self, network: Network, opset: int) -> None:
        self._network, self._opset, self._types = network, opset, network.types()
        self._definitions: dict[str, Callable[[onnx.NodeProto], str]] = {
            "LayerNormalization": self._layer_normalization,
            "Gelu": self._gelu,
            "HardSwish": self._hard_swish,
            "GreaterOrEqual": lambda node: self._or_equal(node, "Greater"),
            "LessOrEqual": lambda node: self._or_equal(node, "Less"),
        }

    def lower(self, node: onnx.NodeProto, *, is_nested: bool) -> None:
        if node.domain not in STANDARD_DOMAINS:
            return
        new = onnx.defs.get_schema(node.op_type, self._network.opset)
        if new.since_version <= self._opset:
            return
        try:
            old = onnx.defs.get_schema(node.op_type, self._opset)
        except onnx.defs.SchemaError:
            if is_nested or node.op_type not in self._definitions or len(node.output) > 1:
                raise _NoOlderForm("has no such operator") from None
            result = self._definitions[node.op_type](node)
            node.CopyFrom(helper.make_node("Identity", [result], list(node.output)))
            return
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and self._opset < 13 <= new.since_version:
            self._along_last_axis(node, is_nested)
            return
        if node.op_type == "Shape" and node.attribute and self._opset < 15 and not is_nested:
            self._part_of_shape(node)
            return
        if node.op_type == "Resize" and 11 <= self._opset < 13:  # `roi` and `scales` could not be left out
            empty = self._network.add_constant("empty", np.zeros(0, np.float32))
            node.input[:] = [name or empty for name in node.input]
        self._fit_attributes(node, new, old)
        if node.op_type in ("Gemm", "Conv") and len(node.input) < old.min_input:
            node.input.append(self._number(0, node.input[0]))
        self._fit_inputs(node, new, old)
        if self._opset < 11 and node.input and (rank := self._rank(node.input[0])):
            _count_axes_from_start(node, rank)

    def _fit_attributes(self, node: onnx.NodeProto, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
        for attribute in node.attribute:
            if attribute.name not in (*old.attributes, *_IDLE_ATTRIBUTES):
                value, default = helper.get_attribute_value(attribute), new.attributes[attribute.name].default_value
                is_usual = default.type and value == helper.get_attribute_value(default)
                if not is_usual and not (attribute.name == "dilations" and set(value) == {1}):
                    raise _NoOlderForm(f"lacks its attribute {attribute.name}")
        replace_all(node.attribute, [attribute for attribute in node.attribute if attribute.name in old.attributes])

    def _fit_inputs(self, node: onnx.NodeProto, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
        """Many inputs were once attributes of the same name."""
        for formal, name in list(zip(new.inputs, node.input, strict=False))[old.max_input :]:
            key, value = _OLDER_ATTRIBUTES.get(formal.name, formal.name), self._network.constant(name)
            if name and value is None:
                raise _NoOlderForm(f"cannot take {formal.name} from a computed tensor")
            if value is None or (formal.name == "steps" and (value == 1).all()):
                continue
            if key not in old.attributes:
                raise _NoOlderForm(f"lacks its input {formal.name}")
            node.attribute.append(helper.make_attribute(key, _as_attribute(value, old.attributes[key].type)))
        del node.input[old.max_input :]

    def _rank(self, name: str) -> int | None:
        shape = self._types[name].shape if name in self._types else None
        return None if shape is None else len(shape)

    def _along_last_axis(self, node: onnx.NodeProto, is_nested: bool) -> None:
        """Before opset 13 these operators flatten every axis from `axis` on, so that axis must be the last."""
        rank, axis = self._rank(node.input[0]), attribute_of(node, "axis", -1)
        replace_all(node.attribute, [helper.make_attribute("axis", rank - 1 if rank else -1)])
        if axis == -1 or axis + 1 == rank:
            return
        if rank is None or is_nested:
            raise _NoOlderForm("applies it only to the last axis")
        order = list(range(rank))
        order[axis], order[-1] = order[-1], order[axis]
        moved = self._network.add_node("Transpose", node.input, f"{node.output[0]}_moved", perm=order)
        result = self._network.add_node(node.op_type, [moved], f"{node.output[0]}_last", axis=rank - 1)
        node.CopyFrom(helper.make_node("Transpose", [result], list(node.output), perm=order))

    def _part_of_shape(self, node: onnx.NodeProto) -> None:
        start, end, name = attribute_of(node, "start", 0), attribute_of(node, "end", 2**31 - 1), node.output[0]
        whole = self._network.add_node("Shape", node.input, f"{name}_whole")
        if self._opset < 10:
            node.CopyFrom(helper.make_node("Slice", [whole], [name], starts=[start], ends=[end]))
        else:
            bounds = [self._network.add_constant(f"{name}_bound", np.array([at], np.int64)) for at in (start, end)]
            node.CopyFrom(helper.make_node("Slice", [whole, *bounds], [name]))

    def _number(self, value: float, like: str) -> str:
        dtype = self._types[like].dtype if like in self._types else None
        return self._network.add_constant("number", np.array(value, dtype or "float32"))

    def _step(self, node: onnx.NodeProto) -> Callable[..., str]:
        def add(op_type: str, *operands: str | float, **attributes: object) -> str:
            names = [x if isinstance(x, str) else self._number(x, node.input[0]) for x in operands]
            return self._network.add_node(op_type, names, f"{node.output[0]}_{op_type.lower()}", **attributes)

        return add

    def _layer_normalization(self, node: onnx.NodeProto) -> str:
        add, axis, rank = self._step(node), attribute_of(node, "axis", -1), self._rank(node.input[0])
        if axis >= 0 and rank is None:
            raise _NoOlderForm("has no such operator")
        axes = list(range(axis % rank, rank) if rank else range(axis, 0))
        epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
        centred = add("Sub", node.input[0], add("ReduceMean", node.input[0], axes=axes))
        variance = add("ReduceMean", add("Pow", centred, 2), axes=axes)
        scaled = add("Mul", add("Div", centred, add("Sqrt", add("Add", variance, epsilon))), node.input[1])
        return add("Add", scaled, node.input[2]) if any(node.input[2:]) else scaled

    def _gelu(self, node: onnx.NodeProto) -> str:
        add, x = self._step(node), node.input[0]
        if any(attribute.s == b"tanh" for attribute in node.attribute):
            cubic = add("Add", x, add("Mul", add("Pow", x, 3), 0.044715))
            gate = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            gate = add("Erf", add("Div", x, math.sqrt(2)))
        return add("Mul", add("Mul", x, add("Add", gate, 1)), 0.5)

    def _hard_swish(self, node: onnx.NodeProto) -> str:
        add = self._step(node)
        return add("Mul", node.input[0], add("HardSigmoid", node.input[0], alpha=1 / 6, beta=0.5))

    def _or_equal(self, node: onnx.NodeProto, op_type: str) -> str:
        add = self._step(node)
        return add("Or", add(op_type, *node.input), add("Equal", *node.input))


def _count_axes_from_start(node: onnx.NodeProto, rank: int) -> None:
    """Negative axes came with opset 11."""
    for attribute in node.attribute:
        if attribute.name == "axis" and attribute.i < 0 and node.op_type != "OneHot":
            attribute.i += rank
        elif attribute.name == "axes":
            total = rank + len(attribute.ints) if node.op_type == "Unsqueeze" else rank
            attribute.ints[:] = [axis % total for axis in attribute.ints]


def _as_attribute(value: Array, kind: onnx.defs.OpSchema.AttrType) -> object:
    if kind == onnx.defs.OpSchema.AttrType.INTS:
        return value.reshape(-1).tolist()
    return float(value.item()) if kind == onnx.defs.OpSchema.AttrType.FLOAT else int(value.item())
