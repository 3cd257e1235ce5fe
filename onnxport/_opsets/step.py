"""One node on its way down past one opset, and the nodes that may take its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from onnxport._base.specs import Array

WRITTEN_IN = 18
"""The opset in whose forms new nodes are written. They are then lowered in turn."""
Operand = ir.Value | Array | float | Sequence[int] | None
"""A plain number gets the type of the node's first input, and a list is one of int64."""


class NoOlderForm(Exception):
    """The message says what the older opset lacks."""


@dataclass
class Step:
    """`version` is the opset that brought the node's present form, and `claim` gives a name that no tensor has."""

    node: ir.Node
    version: int
    main: ir.Graph
    claim: Callable[[str], str]
    added: list[ir.Node] = field(default_factory=list)

    def input(self, position: int = 0) -> ir.Value:
        value = self.optional(position)
        assert value is not None
        return value

    def optional(self, position: int) -> ir.Value | None:
        return self.node.inputs[position] if position < len(self.node.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def set(self, name: str, value: Any) -> None:
        self.node.attributes.add(ir.convenience.convert_attribute(name, value))

    def drop(self, *names: str) -> None:
        for name in names:
            self.node.attributes.pop(name, None)

    def feed(self, *operands: Operand) -> None:
        """Give the node other inputs."""
        values = [self.value(operand) for operand in operands]
        self.node.resize_inputs(len(values))
        for position, value in enumerate(values):
            self.node.replace_input_with(position, value)

    def rank(self, position: int = 0) -> int:
        if (shape := self.input(position).shape) is None:
            raise NoOlderForm("needs the rank of its input, which is unknown")
        return len(shape)

    def dtype(self, position: int = 0) -> ir.DataType:
        if (dtype := self.input(position).dtype) is None:
            raise NoOlderForm("needs the type of its input, which is unknown")
        return dtype

    def value(self, operand: Operand) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, int | float):
            operand = np.array(operand, self.dtype().numpy())
        tensor = ir.Tensor(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64))
        name = self.claim(f"{self.node.outputs[0].name}_constant")
        value = ir.Value(name=name, shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.main.register_initializer(value)
        return value

    def add(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """Put a new node before this one."""
        inputs = [self.value(operand) for operand in operands]
        output = ir.Value(name=self.claim(f"{self.node.outputs[0].name}_{op_type.lower()}"))
        node = ir.node(op_type, inputs, attributes, outputs=[output], name="")
        node.metadata_props.update(self.node.metadata_props)
        self.node.prepend(node)
        self.added.append(node)
        _infer_type(node)
        return output


def constant(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _infer_type(node: ir.Node) -> None:
    inputs = [value for value in node.inputs if value is not None]
    if any(value.type is None for value in inputs):
        return
    types = {str(value.name): ir.serde.serialize_value(value).type for value in inputs}
    lists = (value for value in inputs if value.dtype == ir.DataType.INT64 and value.shape and len(value.shape) == 1)
    known = {str(value.name): numpy_helper.from_array(a) for value in lists if (a := constant(value)) is not None}
    schema, output = onnx.defs.get_schema(node.op_type, WRITTEN_IN), node.outputs[0]
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, known)
        for name, kind in found.items():
            ir.serde.deserialize_value_info_proto(helper.make_value_info(name, kind), output)
