"""Replaying a graph into a builder, node by node."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import onnx

from onnxport._base.problems import Problem
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import spec_of
from onnxport._portable import arithmetic, layout, windows
from onnxport._portable.call import RULES, Call, attribute_values
from onnxport._portable.folding import Folder
from onnxport._portable.obstacles import MISSING, obstacles, warnings_for
from onnxport.graph._builder import Builder
from onnxport.graph._finish import Names, finish
from onnxport.graph._values import InvalidNode, Unsupported, Value

_RULE_MODULES = (arithmetic, layout, windows)  # importing them fills the table


def rewrite(graph: onnx.GraphProto, weights: Arrays, opset: int) -> tuple[Arrays, list[Problem]]:
    """Rewrite the graph in place, and return its new weights and the warnings. Tensors keep their names."""
    if opaque := [node for node in graph.node if _is_opaque(node)]:
        reason = f"{MISSING}, so nothing was rewritten"
        return weights, warnings_for((node.op_type, node.name, reason) for node in opaque)
    b = Builder(opset)
    values, folder = _sources(b, graph, weights), Folder(b)
    for node in graph.node:
        try:
            _replay(b, folder, node, values)
        except (InvalidNode, Unsupported, KeyError):  # KeyError: the operator has no type inference
            reason = "its result has no known type, so nothing was rewritten"
            return weights, warnings_for([(node.op_type, node.name, reason)])
    model, new_weights = finish(b, {info.name: values[info.name] for info in graph.output}, graph.name)

    old_weights = {tensor.name for tensor in graph.initializer} | weights.keys()
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in old_weights:
            del graph.input[index]
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(model.graph.node)
    _tame_node_names(graph)
    return new_weights, warnings_for(obstacles(b._main, [node.name for node in graph.node]))


def _is_opaque(node: onnx.NodeProto) -> bool:
    return node.domain not in ("", "ai.onnx") or any(item.type == item.GRAPH for item in node.attribute)


def _tame_node_names(graph: onnx.GraphProto) -> None:
    names = Names()
    for node in graph.node:
        names.claim(node.name)
    for node in graph.node:
        tame = re.sub(r"[^A-Za-z0-9_./-]", "_", node.name)  # one runtime takes no other characters
        if node.op_type in ("GlobalAveragePool", "GlobalMaxPool", "Pad"):
            tame = tame.replace("Pool", "pool").replace("Conv", "conv")  # another would demand a kernel size
        if tame != node.name:
            node.name = names.claim(tame)


def _sources(b: Builder, graph: onnx.GraphProto, weights: Arrays) -> dict[str, Value]:
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer} | weights
    values = {name: b.const(array, name=name) for name, array in arrays.items()}
    for info in graph.input:
        if info.name not in values:
            spec = spec_of(info)
            values[info.name] = b.input(info.name, spec.shape, np.dtype(spec.dtype))
    return values


def _replay(b: Builder, folder: Folder, node: onnx.NodeProto, values: dict[str, Value]) -> None:
    b.layer = node.name
    operands = [values[name] if name else None for name in node.input]
    call = Call(node.op_type, operands, attribute_values(node.attribute), len(node.output))
    results = folder.fold(call) or _by_rule(b, call) or call.copy(b)
    for name, value in zip(node.output, results, strict=True):
        values[name] = value
        if value.name is None and name:
            value.name = name


def _by_rule(b: Builder, call: Call) -> list[Value] | None:
    """Whatever a rule built before giving up is unused, and so is dropped."""
    if call.op_type in RULES and (call.output_count == 1 or call.op_type == "Split"):
        with suppress(Unsupported, InvalidNode):
            result = RULES[call.op_type](b, call)
            return [result] if isinstance(result, Value) else result
    return None
