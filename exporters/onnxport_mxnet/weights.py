"""Matching the arrays of a weight file to the variables of a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from onnxport.graph import Array, Arrays
from onnxport_mxnet.nodes import MxnetNode, NamedGraph, flattened

BATCH_NORMS = ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm")
CONVOLUTIONS = ("Convolution", "Convolution_v1", "ChannelwiseConvolution")
DEFORMABLE = {"_contrib_DeformableConvolution": 2, "_contrib_ModulatedDeformableConvolution": 3}
"""The place of the weight among each one's inputs."""
WEIGHT_SLOTS = {
    **dict.fromkeys(BATCH_NORMS, slice(1, 5)),
    **dict.fromkeys((*CONVOLUTIONS, "Deconvolution", "FullyConnected"), slice(1, 3)),
    **{kind: slice(first, first + 2) for kind, first in DEFORMABLE.items()},
    **dict.fromkeys(("InstanceNorm", "LayerNorm", "GroupNorm"), slice(1, 3)),
    **dict.fromkeys(("Embedding", "_contrib_SparseEmbedding", "LeakyReLU", "RNN"), slice(1, 2)),
}
_WEIGHT_NAME = re.compile(r"(^|[_.])(weight|bias|gamma|beta|parameters|const|(moving|running)_(mean|var))$")
_GATES = (("_i", "_f", "_c", "_o"), ("_r", "_z", "_o"))
"""Of an LSTM and of a GRU, in the order in which they are packed."""


def expected_weights(graph: NamedGraph) -> set[str]:
    """The variables that should be in the weight file. The graph does not mark them, so their uses and names must."""
    found = {name for node in flattened(graph.nodes) for name in node.inputs[WEIGHT_SLOTS.get(node.type, slice(0))]}
    for name, variable in graph.variables.items():
        is_gluons = "__lr_mult__" in variable.attributes and "__shape__" in variable.attributes
        if is_gluons or _WEIGHT_NAME.search(name):
            found.add(name)
    return found.intersection(graph.variables)


def packed_weights(graph: NamedGraph, stored: Arrays) -> Arrays:
    """Recurrent weights that `save_rnn_checkpoint` stored as one array for each gate, joined again."""
    packed = {}
    for name in graph.variables.keys() - stored.keys():
        if gates := _gates(name, stored):
            packed[name] = np.concatenate(gates)
    for node in graph.nodes:
        if node.type == "RNN" and len(node.inputs) > 1 and (name := node.inputs[1]) not in stored:
            parts = []
            for piece in _pieces(node):
                found = [stored[piece]] if piece in stored else _gates(piece, stored)
                if not found:
                    break
                parts += found
            else:
                packed[name] = np.concatenate([part.ravel() for part in parts])
    return packed


def _gates(name: str, stored: Arrays) -> list[Array]:
    stem, _, kind = name.rpartition("_")
    for gates in _GATES:
        parts = [stored[key] for gate in gates if (key := f"{stem}{gate}_{kind}") in stored]
        if len(parts) == len(gates) and parts[0].ndim and len({part.shape for part in parts}) == 1:
            return parts
    return []


def _pieces(node: MxnetNode) -> Iterator[str]:
    """The names of the parts of a fused network's one vector: all its weights, and then all its biases."""
    prefix, layers = node.inputs[1].removesuffix("parameters"), node.attributes.get("num_layers")
    for kind in ("weight", "bias"):
        for layer in range(max(layers, 1) if isinstance(layers, int) else 1):
            for direction in "lr" if node.attributes.get("bidirectional") else "l":
                yield f"{prefix}{direction}{layer}_i2h_{kind}"
                yield f"{prefix}{direction}{layer}_h2h_{kind}"
