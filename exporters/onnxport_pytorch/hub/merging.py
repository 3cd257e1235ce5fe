"""From one traced decoder to optimum's merged one: an `If` whose two branches share the weights.

The first step projects the encoder's states to keys and values, and later steps read those from the cache.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxport._formats.clients import BRANCH, PAST, PRESENT
from onnxport._formats.onnx_file import graphs
from onnxport.plugin import UnsupportedError

Node = onnx.NodeProto
_EMPTY = "empty."


def merge(graph: onnx.GraphProto) -> None:
    """The outputs must have their shapes, since the new inputs take theirs from them."""
    varying = {info.name for info in graph.input}
    shared, body = [], []
    for node in graph.node:
        if varying.isdisjoint(_reads(node)):
            shared.append(node)
        else:
            body.append(node)
            varying.update(node.output)
    makers = {name: node for node in body for name in node.output}
    cross = [info for info in graph.output if ".encoder." in info.name]
    marks = {info.name: _mark_of(info.name, makers) for info in cross}
    own_past = [info for info in graph.input if info.name.startswith(PAST)]

    # Clients feed anything as the first step's past, so that step makes an empty one of its own.
    body = [*_empty_tensors([*own_past, *cross]), *body]
    fresh = {mark.output[0]: mark.input[2] for mark in marks.values()}
    first = _branch("first", body, fresh | {info.name: _EMPTY + info.name for info in own_past}, graph.output, {})
    # They also keep what the first step made of the encoder's states, so later steps need not copy that out.
    cached = {mark.output[0]: name.replace(PRESENT, PAST) for name, mark in marks.items()}
    later = _branch("later", body, cached, graph.output, {info.name: _EMPTY + info.name for info in cross})

    outputs = [info.name for info in graph.output]
    choice = helper.make_node("If", [BRANCH], outputs, "decoder", then_branch=later, else_branch=first)
    nodes, inputs = [*map(_copy, shared), choice], _with_cross_past(graph)
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend(inputs)


def _mark_of(name: str, makers: Mapping[str, Node]) -> Node:
    node = makers[name]
    while node.op_type == "Identity":
        node = makers[node.input[0]]
    if node.op_type != "Where":
        message = f"the model changes {name} after it is cached, so its decoder cannot reuse it."
        raise UnsupportedError("unsupported_cache", message, advice="Leave out --task to export it without a cache.")
    return node


def _branch(
    name: str,
    nodes: Sequence[Node],
    stand_ins: Mapping[str, str],
    outputs: Iterable[onnx.ValueInfoProto],
    other_results: Mapping[str, str],
) -> onnx.GraphProto:
    """The nodes that the outputs need once `stand_ins` replace some tensors, under names that are the branch's own."""
    body = [_copy(node) for node in nodes if stand_ins.keys().isdisjoint(node.output)]
    results = []
    for info in outputs:
        result = f"{info.name}.result"
        results.append(helper.make_tensor_value_info(f"{name}/{result}", info.type.tensor_type.elem_type, None))
        body.append(helper.make_node("Identity", [other_results.get(info.name, info.name)], [result], result))
    _rename(body, stand_ins)
    _rename(body, {tensor: f"{name}/{tensor}" for node in body for tensor in node.output if tensor})
    needed, kept = {info.name for info in results}, []
    for node in reversed(body):
        if not needed.isdisjoint(node.output):
            needed.update(_reads(node))
            node.name = f"{name}/{node.name}"
            kept.append(node)
    return helper.make_graph(kept[::-1], name, [], results)


def _empty_tensors(pasts: Iterable[onnx.ValueInfoProto]) -> Iterator[Node]:
    """For each part of the cache, one with the batch's size and a length of 0."""

    def constant(name: str, values: Sequence[int]) -> Node:
        return helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(np.array(values, np.int64)))

    yield constant("empty.axis", [0])
    yield helper.make_node("Shape", ["input_ids"], ["empty.ids"], "empty.ids")
    yield helper.make_node("Gather", ["empty.ids", "empty.axis"], ["empty.batch"], "empty.batch")
    for info in pasts:
        name, kind = _EMPTY + info.name, info.type.tensor_type
        zero = helper.make_tensor("", kind.elem_type, [1], [0])
        yield constant(f"{name}.rest", [dim.dim_value for dim in kind.shape.dim[1:]])
        yield helper.make_node("Concat", ["empty.batch", f"{name}.rest"], [f"{name}.shape"], f"{name}.shape", axis=0)
        yield helper.make_node("ConstantOfShape", [f"{name}.shape"], [name], name, value=zero)


def _with_cross_past(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """optimum feeds the cache by position, so its inputs must be in the order of its outputs."""
    kinds = {info.name: info.type for info in graph.input}
    past = {info.name.replace(PRESENT, PAST): info.type for info in graph.output if info.name.startswith(PRESENT)}
    names = [*(name for name in kinds if name not in past and name != BRANCH), *past, BRANCH]
    return [helper.make_value_info(name, (past | kinds)[name]) for name in names]


def _within(node: Node) -> Iterator[Node]:
    """The node, and those of its subgraphs, which may read any tensor outside them."""
    yield node
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH:
            yield from (inner for graph in graphs(attribute.g) for inner in graph.node)


def _reads(node: Node) -> list[str]:
    return [name for part in _within(node) for name in part.input if name]


def _rename(nodes: Iterable[Node], names: Mapping[str, str]) -> None:
    """A stand-in is made under its own name already, so renaming the outputs too does no harm."""
    for part in (part for node in nodes for part in _within(node)):
        part.input[:] = [names.get(name, name) for name in part.input]
        part.output[:] = [names.get(name, name) for name in part.output]


def _copy(node: Node) -> Node:
    copy = Node()
    copy.CopyFrom(node)
    return copy
