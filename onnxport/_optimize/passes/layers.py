"""The layers whose weights can be quantised, and the nodes that use each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxport._optimize.passes.network import Network, names_of
from onnxport._optimize.passes.ranges import Ranges

_WEIGHT_INPUTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MatMul", "Gemm"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2)),
    "Gather": (0,),
}


@dataclass(frozen=True)
class Layer:
    """A large float32 weight, with the nodes that multiply by it or look rows up in it."""

    weight: str
    nodes: tuple[str, ...]
    op_type: str
    axis: int
    """The weight's axis of output channels."""
    size: int
    """The weight's bytes."""
    width: int
    """How many values a channel has."""
    is_matrix: bool
    """Whether all its readers are plain matrix products or look-ups, and agree on its channels."""


class Use(NamedTuple):
    node: ir.Node
    axis: int | None
    """Where the stored weight has this node's output channels. None if the node does not use it as a weight."""


def find_layers(network: Network) -> list[Layer]:
    """In the order in which they are first used. The nodes must have names of their own."""
    layers, order = [], {node: place for place, node in enumerate(network.graph.all_nodes())}
    for name, array in network.weights.items():
        if array.dtype != np.float32 or array.ndim < 2:
            continue
        every = sorted(uses_of(network.graph.initializers[name], array.ndim), key=lambda use: order[use.node])
        uses = [(node, axis) for node, axis in every if axis is not None]
        if uses and np.isfinite([array.min(), array.max()]).all():
            (first, axis), nodes = uses[0], tuple(str(node.name) for node, _ in uses)
            is_matrix = array.ndim == 2 and all(use.axis == axis and _is_plain(use.node) for use in every)
            layer = Layer(name, nodes, first.op_type, axis, array.nbytes, array.size // array.shape[axis], is_matrix)
            layers.append((order[first], layer))
    return [layer for _, layer in sorted(layers, key=lambda pair: pair[0])]


def uses_of(weight: ir.Value, rank: int = 2) -> Iterator[Use]:
    """A matrix is followed through a Transpose, which is how a table is tied to an output layer."""
    for node, position in weight.uses():
        if rank == 2 and is_transposition(node) and not node.outputs[0].is_graph_output():
            yield from (Use(reader, None if axis is None else 1 - axis) for reader, axis in uses_of(node.outputs[0]))
        else:
            is_weight = not node.domain and position in _WEIGHT_INPUTS.get(node.op_type, ())
            yield Use(node, _channel_axis(node, rank) if is_weight else None)


def is_transposition(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and list(node.attributes.get_ints("perm", [1, 0])) == [1, 0]


def _channel_axis(node: ir.Node, rank: int) -> int:
    if node.op_type == "Gemm":
        return 1 - node.attributes.get_int("transB", 0)
    if node.op_type == "Gather":
        return node.attributes.get_int("axis", 0) % rank
    return {"Conv": 0, "MatMul": rank - 1}.get(node.op_type, 1)


def _is_plain(node: ir.Node) -> bool:
    given = node.attributes
    if node.op_type == "Gemm":
        return given.get_float("alpha", 1.0) == given.get_float("beta", 1.0) == 1 and not given.get_int("transA")
    return node.op_type == "MatMul" or (node.op_type == "Gather" and not given.get_int("axis"))


def bytes_in(layers: Iterable[Layer]) -> int:
    return sum(layer.size for layer in layers)


def share_of_convolutions(network: Network, layers: Iterable[Layer], ranges: Ranges) -> float:
    """Of the multiplications on the samples, roughly."""
    results = {node.name: names_of(node.outputs[:1]) for node in network.graph if node.op_type != "Gather"}
    work = {True: 0, False: 0}
    for layer in layers:
        made = (name for node in layer.nodes for name in results.get(node, ()) if name in ranges)
        work[layer.op_type == "Conv"] += layer.width * sum(ranges[name].size for name in made)
    return work[True] / max(1, work[True] + work[False])


def replace_product(network: Network, node: ir.Node, product: ir.Value) -> None:
    """Put a new product in the place of a MatMul or a plain Gemm, whose bias is added to it."""
    if len(node.inputs) > 2 and node.inputs[2]:
        product = network.add_node("Add", [product, node.inputs[2]], f"{product.name}_biased", beside=node)
    network.substitute(node.outputs[0], product)
