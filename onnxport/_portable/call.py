"""A node of the original graph as a rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from onnxport.graph._builder import Builder
from onnxport.graph._values import Unsupported, Value


@dataclass(frozen=True)
class Call:
    op_type: str
    operands: Sequence[Value | None]
    attributes: dict[str, Any]
    output_count: int

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.operands if value is not None]

    @property
    def x(self) -> Value:
        return self.inputs[0]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def copy(self, b: Builder, **changes: Any) -> list[Value]:
        """The same node, with these attributes changed."""
        return b.multi(self.op_type, self.output_count, *self.operands, **(self.attributes | changes))

    def require_float32(self) -> None:
        """For rules that add arithmetic: ONNX Runtime lacks some of it for other types at opset 9."""
        if self.x.dtype != np.float32:
            raise Unsupported("not float32")


Rule = Callable[[Builder, Call], Value | list[Value]]
"""Gives the node's outputs. If it raises `Unsupported`, as asking for an unknown size does, the node is kept."""
RULES: dict[str, Rule] = {}
R = TypeVar("R", bound=Rule)


def rule(*op_types: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def attribute_values(attributes: Sequence[onnx.AttributeProto]) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in attributes}
    return {
        name: onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for name, value in values.items()
    }
