"""If, whose two nets read and write the blobs of the net around it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, SourceNode, UnknownShape, Unsupported, Value, Walker, needed
from onnxport_caffe2.ops.table import ops
from onnxport_caffe2.reader import Net

_MOST_NESTED = 8
"""Each branch is converted twice, so the time doubles with each level."""


@dataclass(frozen=True)
class Surroundings:
    """The walk that an If is part of, and the blobs that are read after it."""

    walker: Walker
    read_later: Collection[str]
    depth: int = 0
    """The number of Ifs around it."""


@ops.register("IsEmpty")
def is_empty(b: Builder, op: Op) -> Value:
    return b.compare(b.op("Size", *op.take(1)), "==", 0)


@ops.register("If")
def branch(b: Builder, op: Op) -> list[Value | None]:
    """Needs opset 11. A blob that only the other branch would make is left with no rows."""
    around, nets = op.context(Surroundings), [op.raw(key, None) for key in ("then_net", "else_net")]
    if not isinstance(nets[0], Net) or not isinstance(nets[1], Net | None) or not op.inputs:
        raise InvalidNode("it lacks its condition or its then_net")
    b.require_opset(11, "If")
    if around.depth >= _MOST_NESTED:
        raise Unsupported(f"more than {_MOST_NESTED} Ifs inside one another")
    names = [name for name in dict.fromkeys(op.node.outputs) if name in around.read_later]
    outside = dict(zip(op.node.inputs, op.inputs, strict=True))
    branches: list[list[SourceNode]] = [net.nodes if net else [] for net in nets]

    made: list[list[Value | None]] = []

    def rehearse(nodes: Sequence[SourceNode]) -> list[Value]:
        made.append(_run(around, nodes, outside, names))
        return []

    for nodes in branches:  # these graphs are thrown away, once they have shown each result's type
        b.subgraph([], lambda nodes=nodes: rehearse(nodes))
    if not all(value.known for values in made for value in values if value):
        raise UnknownShape("an operator inside it does not convert")
    types = [_common_type([value for value in pair if value], all(pair)) for pair in zip(*made, strict=True)]

    def build(nodes: Sequence[SourceNode]) -> list[Value]:
        results = zip(_run(around, nodes, outside, names), types, strict=True)
        return [value or _without_rows(b, dtype, shape) for value, (dtype, shape) in results]

    then_body, else_body = (b.subgraph([], lambda nodes=nodes: build(nodes)) for nodes in branches)
    condition = b.reshape(b.cast(op.inputs[0], np.bool_), [])
    results = b.control("If", [condition], {"then_branch": then_body, "else_branch": else_body}, types)
    return [results[names.index(name)] if name in names else None for name in op.node.outputs]


def _run(
    around: Surroundings, nodes: Sequence[SourceNode], outside: dict[str, Value], names: Sequence[str]
) -> list[Value | None]:
    walker = around.walker
    outer, walker.values = walker.values, dict(outside)
    try:
        read = {*names, *(name for node in nodes for name in node.inputs)}
        for position in needed(nodes, names)[0]:
            walker.convert(nodes[position], context=Surroundings(walker, read, around.depth + 1))
        return [walker.values.get(name) for name in names]
    finally:
        walker.values = outer


def _common_type(values: Sequence[Value], in_both: bool) -> tuple[np.dtype[np.generic], list[Dim | None]]:
    """A size that was found inside a branch has no name outside it."""
    if not values or len({(value.dtype, value.rank) for value in values}) > 1 or not (in_both or values[0].rank):
        raise Unsupported("branches whose results differ in type or rank")
    columns = zip(*(value.shape for value in values), strict=True)
    shape = [dims[0] if len(set(dims)) == 1 and not str(dims[0]).startswith("?") else None for dims in columns]
    return values[0].dtype, shape if in_both else [None, *shape[1:]]


def _without_rows(b: Builder, dtype: np.dtype[np.generic], shape: Sequence[Dim | None]) -> Value:
    return b.full([0 if dim is None else dim for dim in shape], 0, dtype)
