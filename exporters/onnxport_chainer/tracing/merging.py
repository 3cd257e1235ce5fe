"""Laying the traces of one model over each other, to find what depends on its dynamic axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxport.graph import BATCH, SourceNode
from onnxport.plugin import UnsupportedError
from onnxport_chainer.tracing.lists import join_lists
from onnxport_chainer.tracing.sizes import Size, Sizes, Varying, collapse
from onnxport_chainer.tracing.trace import Trace, is_constant

Axes = tuple[str | None, ...]


def probes(sizes: Mapping[str, int]) -> list[tuple[str | None, dict[str, int]]]:
    """The sizes to trace at, each with the axis that it changes. A model need not accept them all.

    None is 1, where Chainer skips functions. An odd size tells rounding down from rounding up.
    """
    first = {axis: max(size, 2) for axis, size in sizes.items()}
    found: list[tuple[str | None, dict[str, int]]] = [(None, first)]
    for axis, size in first.items():
        others = [size + 3, size + 9] if axis == BATCH else [size * 2, size * 3 // 2, size + 13, size + 6]
        found += [(axis, first | {axis: other}) for other in others]
    return found if first else found * 2  # a second run shows what is random


@dataclass
class Graph:
    """The nodes of the first trace, with a `Varying` for each number that differs in another."""

    nodes: list[SourceNode]
    sizes: Sizes
    inputs: dict[str, str]
    outputs: dict[str, str]
    constants: dict[str, str | Varying]
    """The worker's name, in each trace, of each constant that the nodes read."""
    as_traced: bool
    """Whether the tensors are still those that a run of the model has."""


class _Differs(Exception):
    def __init__(self, trace: int, node: SourceNode | None) -> None:
        self.trace, self.node = trace, node


def merge(traces: Sequence[Trace], axes: Axes, file: str | None) -> Graph:
    pruned = [trace.pruned() for trace in traces]
    if not any(node.type.startswith("NStep") for node in pruned[0].nodes):
        try:
            return _Merger(pruned, axes).merge(as_traced=len({len(trace.nodes) for trace in traces}) == 1)
        except _Differs:
            pass
    try:
        return _Merger([join_lists(trace) for trace in pruned], axes).merge(as_traced=False)
    except _Differs as difference:
        axis, node = axes[difference.trace], difference.node
        where = (node.where or node.name) if node else None
        place = f" (first at {where})" if where else ""
        if axis is None:
            message = f"the model applies other functions on each run{place}. Make it deterministic for the export."
            raise UnsupportedError("random_structure", message, file=file, where=where) from None
        message = (
            f"the axis {axis!r} cannot be dynamic, because the model applies other functions at another size{place}."
            " Give it a fixed size in --input."
        )
        raise UnsupportedError("size_dependent_structure", message, file=file, where=where) from None


class _Merger:
    def __init__(self, traces: Sequence[Trace], axes: Axes) -> None:
        self._traces, self._axes = traces, axes
        self._shapes: dict[str, tuple[Size, ...]] = {}
        self._sizes = Sizes(self._shapes)
        self._constants: dict[str, str | Varying] = {}
        self._tensors: dict[tuple[str, ...], str] = {}
        """By its names in all traces."""
        self._node: SourceNode | None = None

    def merge(self, as_traced: bool) -> Graph:
        first = self._traces[0]
        for name in first.inputs:
            self._define([trace.inputs[name] for trace in self._traces])
        nodes = [self._merge_node(group) for group in zip(*(trace.nodes for trace in self._traces), strict=False)]
        self._require_same([(len(trace.nodes), list(trace.outputs)) for trace in self._traces])
        outputs = {name: self._find([trace.outputs[name] for trace in self._traces]) for name in first.outputs}
        return Graph(nodes, self._sizes, first.inputs, outputs, self._constants, as_traced)

    def _require_same(self, items: Sequence[object]) -> None:
        for index, item in enumerate(items):
            if item != items[0]:
                raise _Differs(index, self._node)

    def _merge_node(self, group: Sequence[SourceNode]) -> SourceNode:
        self._node = group[0]
        self._require_same([(node.type, len(node.inputs), len(node.outputs)) for node in group])
        inputs = [self._find(names) for names in zip(*(node.inputs for node in group), strict=True)]
        for names in zip(*(node.outputs for node in group), strict=True):
            self._define(names)
        attributes = self._merge_setting([node.attributes for node in group])
        return replace(group[0], inputs=inputs, attributes=attributes)

    def _define(self, names: Sequence[str], tensor: str | None = None) -> None:
        shapes = [trace.shapes[name] for trace, name in zip(self._traces, names, strict=True)]
        self._require_same([len(shape) for shape in shapes])
        tensor = self._tensors[tuple(names)] = tensor or names[0]
        self._shapes[tensor] = tuple(collapse(sizes, self._axes) for sizes in zip(*shapes, strict=True))

    def _find(self, names: Sequence[str]) -> str:
        if tuple(names) not in self._tensors:
            self._require_same([is_constant(name) for name in names])
            if not is_constant(names[0]):
                twins = next(key for key in self._tensors if key[0] == names[0])
                self._require_same([name == twin for name, twin in zip(names, twins, strict=True)])
            tensor = "|".join(names)
            self._define(names, tensor)
            self._constants[tensor] = collapse(names, self._axes)
        return self._tensors[tuple(names)]

    def _merge_setting(self, items: Sequence[Any]) -> Any:
        first = items[0]
        if all(item == first for item in items) or all(item != item for item in items):  # NaN differs from itself
            return first
        if isinstance(first, dict):
            self._require_same([isinstance(item, dict) and item.keys() for item in items])
            return {key: self._merge_setting([item[key] for item in items]) for key in first}
        if isinstance(first, list):
            self._require_same([isinstance(item, list) and len(item) for item in items])
            return [self._merge_setting(parts) for parts in zip(*items, strict=True)]
        if not all(isinstance(item, int | float) for item in items):
            self._require_same(items)
        return Varying(tuple(items), self._axes)
