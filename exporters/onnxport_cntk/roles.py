"""Finding the inputs that hold one-hot vectors, indices, regions, masks or lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxport.graph import Dim, Value
from onnxport.plugin import Role
from onnxport_cntk.network import IDENTITIES, Network, has_relative_regions

_MOVES = (*IDENTITIES, "Reshape", "Slice", "Splice", "Squeeze", "TransposeAxes", "Cast", "GatherPacked")


def role_of(network: Network, tensor: str, values: Mapping[str, Value], inputs: Sequence[Value]) -> Role | None:
    """`inputs` are the ONNX model's."""
    if network.inputs[tensor].sparse:
        return Role("one_hot")
    copies = network.downstream([tensor], stop=lambda node: node.type not in _MOVES)
    limits = []
    for node in network.nodes:
        if copies.isdisjoint(node.inputs) or node.outputs[0] not in values or not values[node.outputs[0]].known:
            continue
        if node.type == "OneHot":
            limits.append(node.attributes["numClass"])
        elif node.type == "Gather" and node.inputs[0] in copies:
            limits.append(values[node.inputs[1]].shape[0])
        elif node.type == "Where":
            return Role("mask")
        elif node.type == "ToSequence" and not copies.isdisjoint(node.inputs[1:]):
            return _lengths(values[node.inputs[0]].shape[1], inputs)
        elif node.type == "ROIPooling" and node.inputs[1] in copies:
            if has_relative_regions(node):
                return Role("boxes", 0.6)  # a start and a size, which together seldom reach past the image
            side = min(size if isinstance(size, int) else 8 for size in values[node.inputs[0]].shape[-2:])
            return Role("boxes", max(side - 1, 0.5) / node.attributes["spatialScale"])
    return Role("index", min(limit if isinstance(limit, int) else 1 for limit in limits)) if limits else None


def _lengths(steps: Dim, inputs: Sequence[Value]) -> Role:
    limit = steps if isinstance(steps, int) else None
    for value in inputs:
        if value.known and steps in value.shape[1:]:
            return Role("lengths", limit, value.name, value.shape.index(steps, 1))
    return Role("lengths", limit or 1)
