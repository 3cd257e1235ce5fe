"""The values that some tensors have in one run, and walking through a graph's unimportant nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array, Arrays
from onnxport._optimize.passes.network import Network, constant, names_of
from onnxport._runtime.ort import Session

COPYING = ("Cast", "Identity", "Dropout")


class Probe:
    """Looks up the `watched` tensors, the inputs and the constants."""

    def __init__(self, network: Network, watched: Sequence[ir.Value], feed: Arrays, scratch: Path) -> None:
        """Raises `OrtError`."""
        file = network.write(scratch / "probed.onnx")
        names = list(dict.fromkeys(names_of([value for value in watched if value.producer()])))
        session = Session(file.path, optimise=False, expose=names, frugal=True)
        results = feed | session.run(feed)
        session.close()
        every = (*watched, *network.graph.inputs)
        self._arrays = {value: np.asarray(results[value.name]) for value in every if value.name in results}
        self._varying = set(network.graph.inputs)
        for node in network.graph:
            has_body = any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
            if has_body or (node.op_type not in ("Shape", "Size") and self._varying.intersection(node.inputs)):
                self._varying.update(node.outputs)

    def __getitem__(self, value: ir.Value | None) -> Array:
        """A tensor that was not watched is empty, and so matches nothing."""
        found = self._arrays.get(value) if value else None
        found = constant(value) if found is None else found
        return np.empty(0) if found is None else found

    def note(self, new: ir.Value, old: ir.Value) -> None:
        """`new` has taken the place of `old`."""
        self._arrays[new] = self[old]
        self._varying.add(new)

    def number(self, value: ir.Value | None) -> float | None:
        """A single number that the inputs' values do not decide."""
        return float(self[value].item()) if self[value].size == 1 and value not in self._varying else None


def is_same(first: Array, second: Array) -> bool:
    """Whether two tensors hold the same values, which vary enough to show where each came from."""
    if first.shape != second.shape or first.dtype != np.float32 or not first.size or first.min() == first.max():
        return False
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5 * float(np.abs(second).max())))


def maker(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computes a tensor, behind any copies, if it is one of these."""
    node = value.producer() if value else None
    while node and node.op_type in COPYING and node.op_type not in op_types and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node and node.op_type in op_types and not node.domain else None


def readers(value: ir.Value, *op_types: str) -> Iterator[ir.Node]:
    """The nodes of these types in the same graph that read a tensor, or a copy of it."""
    for node in value.consumers():
        if node.graph is value.graph and not node.domain:
            if node.op_type in op_types:
                yield node
            elif node.op_type in COPYING:
                yield from readers(node.outputs[0], *op_types)


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value]


def both_ways(node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    """The two operands of a sum or a product, in either order."""
    first, second = operands(node)
    return [(first, second), (second, first)]
