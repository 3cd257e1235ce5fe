"""Bringing an attention's mask into the form that MultiHeadAttention takes as its bias."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxport._optimize.passes.network import Network

LOWEST = np.finfo(np.float32).min
_AXES_AS_INPUT = 18


def rows_of(network: Network, bias: ir.Value, queries: ir.Value, group: int, *, is_guarded: bool) -> ir.Value:
    """With four axes, and a row for each query, which is repeated for the heads of its `group`."""
    add, sizes, name = network.add_node, network.add_sizes, f"{bias.name}_rows"

    def size_of(value: ir.Value, axis: int) -> ir.Value:
        return add("Gather", [add("Shape", [value], name), sizes([axis])], name)

    if is_guarded:  # minus infinity would give NaN where a whole row is masked
        bias = add("Max", [bias, network.add_constant("lowest", np.array(LOWEST))], name)
    shape = add("Concat", [sizes([1, 1]), size_of(queries, 1), sizes([1])], name, axis=0)
    rows = add("Expand", [bias, shape], name)
    if group == 1:
        return rows
    shape = add("Concat", [sizes([0, 0, -1]), size_of(rows, 3)], name, axis=0)
    return add("Reshape", [add("Tile", [rows, sizes([1, 1, 1, group])], name), shape], name)


def guarded(network: Network, result: ir.Value, bias: ir.Value) -> ir.Value:
    """The attention's result, with zeros for the queries whose keys are all masked."""
    add, sizes, name = network.add_node, network.add_sizes, f"{bias.name}_guard"
    is_open = add("Greater", [bias, network.add_constant("masked", np.array(-np.inf, np.float32))], name)
    rows = add("Expand", [add("Cast", [is_open], name, to=ir.DataType.FLOAT), sizes([1, 1, 1, 1])], name)
    if network.opset < _AXES_AS_INPUT:
        any_open = add("ReduceMax", [rows], name, axes=[3])
    else:
        any_open = add("ReduceMax", [rows, sizes([3])], name)
    return add("Mul", [result, add("Reshape", [any_open, sizes([0, -1, 1])], name)], f"{result.name}_guarded")
