"""Holding an ONNX file to the limits, before anything is allocated for it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import onnx

from onnxport._base.limits import MAX_NODES, require_nesting, require_nodes, require_size
from onnxport._base.problems import StrPath
from onnxport._formats import wire

_TOWARDS_NODES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
}
"""For each kind of message, the numbers of the fields through which nodes are reached."""
_WORTH_OPENING = 4096
"""What a message of fewer bytes holds is counted only after parsing, which is much quicker."""
_SHAPE_OPERAND = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1}
_Function = tuple[str, str, str]


def require_parsable(data: memoryview, path: StrPath) -> None:
    """Count the nodes and the nesting in a file's bytes, since a parsed node takes many times its size."""
    nodes = 0

    def visit(fields: Iterator[wire.Field], kind: str, depth: int) -> None:
        nonlocal nodes
        for field in fields:
            if inner := _TOWARDS_NODES[kind].get(field.number):
                nodes += inner == "node"
                if nodes > MAX_NODES:
                    require_nodes(nodes, path)
                if field.kind == wire.BYTES and field.end - field.start >= _WORTH_OPENING:
                    require_nesting(depth + (inner == "graph"), path)
                    visit(field.fields(), inner, depth + (inner == "graph"))

    visit(wire.fields(data), "model", 0)


def require_few_nodes(model: onnx.ModelProto, path: StrPath) -> None:
    """Runtimes write out each call of a function, so a few small functions can stand for billions of nodes."""
    functions = {(item.domain, item.name, item.overload): item for item in model.functions}
    sizes: dict[_Function, int] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        require_nesting(depth, path)
        total = len(nodes)
        for node in nodes:
            for attribute in node.attribute:
                for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                    total += count(graph.node, depth + 1)
            if functions and (called := (node.domain, node.op_type, node.overload)) in functions:
                if called not in sizes:
                    sizes[called] = 0  # a function that calls itself is a fault that `check` names
                    sizes[called] = count(functions[called].node, depth + 1)
                total += sizes[called]
        require_nodes(total, path)
        return total

    count(model.graph.node, 0)


def require_declared_sizes(graph: onnx.GraphProto, path: StrPath) -> None:
    shapes: list[tuple[str, Sequence[int]]] = [(tensor.name, tensor.dims) for tensor in graph.initializer]
    shapes += [(tensor.values.name, tensor.dims) for tensor in graph.sparse_initializer]
    shapes += [(info.name, [dim.dim_value for dim in info.type.tensor_type.shape.dim]) for info in graph.input]
    for name, shape in shapes:
        require_size([max(size, 1) for size in shape], f"the tensor {name!r}", path, stored=True)


def require_small_fills(graph: onnx.GraphProto, path: StrPath) -> None:
    """For a graph that will run. A fill is a tensor that the runtime makes from sizes alone."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "Constant" and node.output and node.attribute):
        value = node.attribute[0]
        constants[node.output[0]] = value.t if value.HasField("t") else _as_tensor(value.ints or [value.i])
    for tensor in graph.sparse_initializer:
        require_size([max(size, 1) for size in tensor.dims], f"the sparse tensor {tensor.values.name!r}", path)
    for node in graph.node:
        count = 0
        with suppress(LookupError, ValueError, TypeError, ArithmeticError):  # the size is computed, or damaged
            count = _filled_elements(node, constants)
        if count > 0:
            require_size([count], f"the result of the {node.op_type} node {node.name or node.output[:1]!r}", path)


def _as_tensor(numbers: Sequence[int]) -> onnx.TensorProto:
    return onnx.TensorProto(data_type=onnx.TensorProto.INT64, dims=[len(numbers)], int64_data=numbers)


def _filled_elements(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> int:
    def operand(index: int) -> list[float]:
        if (tensor := constants[node.input[index]]).external_data:
            raise LookupError("it is too large to be a shape")
        return list(onnx.numpy_helper.to_array(tensor).reshape(-1).tolist())

    if node.op_type in _SHAPE_OPERAND:
        return int(math.prod(operand(_SHAPE_OPERAND[node.op_type])))
    if node.op_type == "Range":
        (start,), (limit,), (step,) = map(operand, range(3))
        return math.ceil((limit - start) / step)
    if node.op_type in ("RandomNormal", "RandomUniform"):
        return math.prod(size for attribute in node.attribute if attribute.name == "shape" for size in attribute.ints)
    return 0
