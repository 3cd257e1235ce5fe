"""The bottom layer of the builder: inputs, constants, single nodes and subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnxport._base.dims import Dim
from onnxport._base.limits import require_nodes, require_size
from onnxport._base.specs import Array, show_shape
from onnxport.graph._schemas import Inference, Inferred, make_attributes
from onnxport.graph._values import Body, InvalidNode, NeedsOpset, Node, Value

Operand = Value | Array | None
Shape = Sequence[Dim | None]
"""None is a size found at run time."""


class GraphBase:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._main = Body()
        self.layer = ""
        """The source layer being converted. New nodes are named after it."""
        self._body = self._main
        self._infer = Inference(opset)
        self._nodes = 0
        self._small: dict[object, Value] = {}
        self._transposed: dict[tuple[Body, Value, tuple[int, ...]], Value] = {}
        self._axes: dict[str, tuple[Value, int]] = {}
        self._computed_sizes: dict[str, Value] = {}

    def require_opset(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise NeedsOpset(what, opset)

    def input(self, name: str, shape: Shape | None, dtype: DTypeLike = np.float32) -> Value:
        """Add a model input. It is dropped again if no output needs it."""
        value = self._value(np.dtype(dtype), shape)
        value.name = name
        self._main.inputs.append(value)
        return value

    @property
    def inputs(self) -> list[Value]:
        """The model's inputs, in order."""
        return list(self._main.inputs)

    def unknown(self, dtype: DTypeLike = np.float32) -> Value:
        """A stand-in for a tensor that is not at hand, so that the rest of a graph can still be examined."""
        return Value(np.dtype(dtype), None)

    def const(self, data: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Value:
        """A constant, which is not copied. Small nameless ones are shared."""
        if isinstance(data, str | Value | None):
            raise TypeError(f"numbers are needed where {data!r:.60} is given")
        try:
            array = np.asarray(data, dtype)
        except (ValueError, OverflowError):
            raise InvalidNode(f"{data!r:.60} is out of range for its type") from None
        value = Value(array.dtype, array.shape, array)
        value.name = name
        if name is None and array.size <= 16:
            return self._small.setdefault((array.dtype, array.shape, array.tobytes()), value)
        return value

    def ints(self, numbers: Sequence[int]) -> Value:
        return self.const(list(numbers), np.int64)

    def op(self, op_type: str, *inputs: Operand, shape: Shape | None = None, **attributes: Any) -> Value:
        """Add an ONNX node with one output. None leaves out an input or attribute; `shape` overrides inference."""
        return self.multi(op_type, 1, *inputs, shapes=None if shape is None else [shape], **attributes)[0]

    def multi(
        self, op_type: str, count: int, /, *inputs: Operand, shapes: Sequence[Shape] | None = None, **attributes: Any
    ) -> list[Value]:
        """Add an ONNX node with `count` outputs."""
        node = self._node(op_type, inputs, attributes)
        present = [value for value in node.inputs if value is not None]
        types: Sequence[Inferred]
        if all(value.known for value in present):
            types = self._infer(op_type, node.inputs, node.attributes, count)
        else:
            types = [(present[0].dtype, None)] * count
        if shapes is not None:
            types = [(dtype, tuple(shape)) for (dtype, _), shape in zip(types, shapes, strict=True)]
        return self._add(node, types)

    def subgraph(self, inputs: Sequence[tuple[DTypeLike, Shape]], build: Callable[..., Sequence[Value]]) -> Body:
        """The graph that `build` makes from values of these types. It may read values from outside."""
        outer, body = self._body, Body([self._value(np.dtype(dtype), shape) for dtype, shape in inputs])
        self._body = body
        try:
            results = build(*body.inputs)
            made = {value for node in body.nodes for value in node.outputs}
            for value in results:
                own = value in made and value not in body.outputs
                body.outputs.append(value if own else self.op("Identity", value))
        finally:
            self._body = outer
        return body

    def control(
        self,
        op_type: str,
        inputs: Sequence[Operand],
        bodies: dict[str, Body],
        outputs: Sequence[tuple[DTypeLike, Shape]],
        **attributes: Any,
    ) -> list[Value]:
        """Add a Scan, Loop or If, whose output types the caller states."""
        node = self._node(op_type, inputs, attributes)
        node.bodies = bodies
        return self._add(node, [(np.dtype(dtype), tuple(shape)) for dtype, shape in outputs])

    def _node(self, op_type: str, inputs: Sequence[Operand], attributes: dict[str, Any]) -> Node:
        self._nodes += 1
        require_nodes(self._nodes)
        values = [item if item is None or isinstance(item, Value) else self.const(item) for item in inputs]
        while values and values[-1] is None:
            values.pop()
        given = {name: value for name, value in attributes.items() if value is not None}
        return Node(op_type, values, make_attributes(op_type, self.opset, given), self.layer)

    def _add(self, node: Node, types: Sequence[Inferred]) -> list[Value]:
        node.outputs = [self._value(dtype, shape) for dtype, shape in types]
        for value in node.outputs:
            value._producer = node
        self._body.nodes.append(node)
        return list(node.outputs)

    def _value(self, dtype: np.dtype[Any], shape: Shape | None) -> Value:
        """Gives each unknown size a name, and remembers where each name can be read at run time."""
        if shape is None:
            return Value(dtype, None)
        dims = [f"?{len(self._axes)}.{axis}" if dim is None else dim for axis, dim in enumerate(shape)]
        fixed = [dim if isinstance(dim, int) else 1 for dim in dims]
        if min(fixed, default=0) < 0:
            raise InvalidNode(f"the result would have the shape {show_shape(dims)}")
        require_size(fixed, f"a tensor of layer {self.layer!r}", stored=True)
        value = Value(dtype, dims)
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                self._axes.setdefault(dim, (value, axis))
        return value
