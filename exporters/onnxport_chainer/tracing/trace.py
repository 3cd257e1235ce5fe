"""One run of a model, as the worker recorded it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnxport.graph import SourceNode, needed, require_nodes
from onnxport_chainer.child.replies import Constant, Recorded


@dataclass(frozen=True)
class Trace:
    """A node's `name` is the path of the link that applied it. Tensors are called t0, t1...; constants c0, c1..."""

    nodes: list[SourceNode]
    shapes: dict[str, tuple[int, ...]]
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Each from its name in the ONNX model to its tensor."""

    @classmethod
    def read(cls, recorded: Recorded, constants: Mapping[str, Constant], outputs: Sequence[str]) -> Trace:
        require_nodes(len(recorded["nodes"]))
        nodes = [
            SourceNode(
                node["type"],
                node["scope"],
                node["inputs"],
                node["outputs"],
                node["attributes"],
                node["where"],
            )
            for node in recorded["nodes"]
        ]
        shapes = {tensor: tuple(constant["shape"]) for tensor, constant in constants.items()}
        shapes |= {tensor: tuple(shape) for tensor, shape in recorded["shapes"].items()}
        names = recorded["names"]
        return cls(nodes, shapes, recorded["inputs"], {name: names[name] for name in outputs if name in names})

    def pruned(self) -> Trace:
        """Without the nodes that no output needs."""
        nodes = [self.nodes[index] for index in needed(self.nodes, self.outputs.values())[0]]
        read = {*self.outputs.values(), *(tensor for node in nodes for tensor in node.inputs)}
        for index, node in enumerate(nodes):
            if node.type.startswith("MaxPooling") and node.outputs[-1] not in read:  # its indices
                nodes[index] = replace(node, outputs=node.outputs[:1])
        return replace(self, nodes=nodes)


def is_constant(tensor: str) -> bool:
    return tensor.startswith("c")
