"""The layers in branches that no sample takes, where nothing shows what rounding does."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, graphs
from onnxport._optimize.passes.integers import EIGHT_BITS
from onnxport._optimize.passes.layers import Layer
from onnxport._optimize.passes.rounding import by_channel
from onnxport._runtime.ort import Session

_FEEDS_AT_A_TIME = 8
_MOST_ERROR = 0.03


def unreached(file: OnnxFile, layers: Sequence[Layer], feeds: Sequence[Arrays], scratch: Path) -> list[Layer]:
    """Raises `OrtError`."""
    reached, model = {node.name for node in file.model.graph.node}, copy.deepcopy(file.model)
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    names = [node.name for node in nodes]
    for number, node in enumerate(nodes):  # ONNX Runtime does not escape a name in its profile
        node.name = f"node{number}"
    for start in range(0, len(feeds), _FEEDS_AT_A_TIME):
        if all(reached.intersection(layer.nodes) for layer in layers):
            break
        session = Session(model.SerializeToString(), optimise=False, folder=file.folder, profile=scratch / "profile")
        for feed in feeds[start : start + _FEEDS_AT_A_TIME]:
            session.run(feed)
        ran = session.nodes_that_ran()
        reached |= {name for name, node in zip(names, nodes, strict=True) if node.name in ran}
    return [layer for layer in layers if reached.isdisjoint(layer.nodes)]


def rounds_evenly(layer: Layer, array: Array) -> bool:
    """Whether 8 bits keep the weights of every input, so that it does not matter which inputs are large."""
    steps, scales = by_channel(array, layer.axis, EIGHT_BITS)
    errors, sizes = (np.square(x).sum(layer.axis, dtype=np.float64) for x in (steps * scales - array, array))
    return bool((errors <= _MOST_ERROR**2 * sizes).all())
