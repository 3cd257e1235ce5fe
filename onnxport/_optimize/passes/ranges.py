"""Watching the values that a model's float tensors take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._optimize.passes.network import Network, names_of
from onnxport._runtime.ort import Session


@dataclass(frozen=True)
class Range:
    """One entry for each input on which the tensor was not empty."""

    lows: Array
    highs: Array
    size: int
    """The number of values in all those runs."""

    @property
    def peak(self) -> float:
        return float(max(-self.lows.min(), self.highs.max()))


Ranges = Mapping[str, Range]


def measure_ranges(network: Network, feeds: Iterable[Arrays], scratch: Path) -> Ranges:
    """The range of each float32 input and node output of the main graph. Raises `OrtError`.

    The graph reduces each tensor itself, so that they need not all be kept.
    """
    watched, types = network.copy(), network.types()
    graph = watched.graph
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    values = [value for value in values if value.name in types and types[value.name].dtype == "float32"]
    one_axis = watched.add_constant("watched_shape", np.array([-1], np.int64))
    figures = []
    for value in values:
        # Some versions of ONNX Runtime refuse to reduce an empty tensor of several axes.
        flat = watched.add_node("Reshape", [value, one_axis], "watched")
        figures += [watched.add_node(op_type, [flat], "watched") for op_type in ("ReduceMin", "ReduceMax", "Size")]
    graph.outputs.extend(figures)
    names, outputs = names_of(values), names_of(figures)
    session = Session(watched.write(scratch / "watched.onnx").path, optimise=False)
    runs = []
    for feed in feeds:
        found = session.run(feed)
        runs.append([float(found[name].item()) for name in outputs])
    table = np.array(runs).reshape(len(runs), len(names), 3)
    ranges = {}
    for index, name in enumerate(names):
        rows = table[:, index]
        rows = rows[(rows[:, 2] > 0) & ~np.isnan(rows).any(axis=1)]
        if len(rows):
            ranges[name] = Range(rows[:, 0], rows[:, 1], int(rows[:, 2].sum()))
    return ranges
