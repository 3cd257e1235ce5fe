"""The parts of a graph under construction, and the ways in which a converter can give up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import onnx

from onnxport._base.dims import Dim
from onnxport._base.specs import Array, show_shape


class Unsupported(Exception):
    """This use of an operator has no conversion. The message is the reason, in a few words."""

    code = "unsupported_attribute"


class NeedsOpset(Unsupported):
    code = "needs_opset"

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs --opset {opset} or newer")


class UnknownShape(Unsupported):
    """A converter asked for a shape or a value that is not known. The walker hides it where that is no surprise."""


class InvalidNode(Exception):
    """The source model is wrong here, or the input shapes do not fit it."""

    advice = "Check the input shapes, and that the weights are this model's."
    converter: str | None = None
    """The user's file whose converter called the builder, and may be what is wrong."""


class BadAttribute(InvalidNode):
    advice = "Give it a valid value in the model's file."


class WrongSize(InvalidNode):
    """A tensor has `found` of something where the node needs `wanted`. That guides the search for an input's shape."""

    def __init__(self, message: str, found: int, wanted: int) -> None:
        super().__init__(message)
        self.found, self.wanted = found, wanted


class Value:
    """A tensor. Every axis has a size or a name; a name that starts with `?` stands for a size found at run time."""

    __slots__ = ("_array", "_producer", "_shape", "dtype", "name")

    def __init__(self, dtype: np.dtype[Any], shape: Sequence[Dim] | None, array: Array | None = None) -> None:
        self.dtype = dtype
        self._shape = None if shape is None else tuple(shape)
        self._array = array
        self.name: str | None = None
        """A wish until the graph is finished, then the unique name in the file."""
        self._producer: Node | None = None

    @property
    def known(self) -> bool:
        """False behind an operator that did not convert, and where `inspect` has no weights or input shapes."""
        return self._shape is not None

    @property
    def shape(self) -> tuple[Dim, ...]:
        if self._shape is None:
            raise UnknownShape("the shape of an input is not known")
        return self._shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self._array is not None

    @property
    def is_computed(self) -> bool:
        """Whether an ONNX node makes it. Inputs and constants are not computed."""
        return self._producer is not None

    def made_by(self, *op_types: str) -> Maker | None:
        """The ONNX node that makes this value, if it has one of these types. With no types, any node will do."""
        node = self._producer
        if node is None or (op_types and node.op_type not in op_types):
            return None
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attributes}
        return Maker(node.op_type, [value for value in node.inputs if value is not None], attributes)

    @property
    def array(self) -> Array:
        """The value of a constant. It may be a read-only view of the source file."""
        if self._array is None:
            raise (Unsupported if self.known else UnknownShape)("an input that must be a constant is computed")
        return self._array

    def axis(self, index: int) -> int:
        """`index` counted from the front."""
        if not -self.rank <= index < self.rank:
            raise InvalidNode(f"axis {index} does not exist in a tensor of shape {self}")
        return index % self.rank

    def size(self, axis: int) -> int:
        """The size of an axis that has to be static."""
        dim = self.shape[self.axis(axis)]
        if isinstance(dim, str):
            raise Unsupported(f"axis {self.axis(axis)} must have a fixed size: give it one with --input")
        return dim

    def sizes(self, start: int = 0, stop: int | None = None) -> list[int]:
        return [self.size(axis) for axis in range(self.rank)[start:stop]]

    def __repr__(self) -> str:
        return "[unknown]" if self._shape is None else show_shape(self._shape)


@dataclass(frozen=True)
class Maker:
    """A copy of an ONNX node's description, for a converter that merges its own work into that node."""

    op_type: str
    inputs: list[Value]
    """Without the optional ones that were left out."""
    attributes: dict[str, Any]


@dataclass(eq=False, slots=True)
class Node:
    op_type: str
    inputs: list[Value | None]
    attributes: list[onnx.AttributeProto]
    layer: str
    outputs: list[Value] = field(default_factory=list)
    bodies: dict[str, Body] = field(default_factory=dict)


@dataclass(eq=False)
class Body:
    """A graph: the model's own, or the one inside a Scan, Loop or If."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


def require_choice(value: object, choices: object) -> None:
    """`choices` is a `Literal`. A user's converter is not type-checked, and a misspelt word must not pass."""
    if value not in get_args(choices):
        raise ValueError(f"{value!r:.40} is not one of {', '.join(map(repr, get_args(choices)))}")


def type_proto(value: Value, *, final: bool = False) -> onnx.TypeProto:
    """In the `final` file, sizes found at run time have no name."""
    proto = onnx.TypeProto()
    tensor = proto.tensor_type
    tensor.elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    if value.known:
        tensor.shape.SetInParent()
        for dim in value.shape:
            if isinstance(dim, int):
                tensor.shape.dim.add(dim_value=dim)
            elif final and dim.startswith("?"):
                tensor.shape.dim.add()
            else:
                tensor.shape.dim.add(dim_param=dim)
    return proto
