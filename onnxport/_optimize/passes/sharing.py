"""Storing every large weight once, in the main graph, where the passes that lower weights look for them."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._formats.onnx_file import LARGE
from onnxport._optimize.passes.network import Network


def hoist_weights(network: Network) -> None:
    """A subgraph may read any tensor of the main graph."""
    for graph in list(network.graph.subgraphs()):
        constants = [node.outputs[0] for node in graph if node.op_type == "Constant"]
        for value in (*graph.initializers.values(), *constants):
            tensor = ir.convenience.get_const_tensor(value)
            is_free = not (value.is_graph_output() or value.is_graph_input())
            if is_free and tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.nbytes >= LARGE:
                value.replace_all_uses_with(network.add_constant(str(value.name), tensor.numpy()))
    network.tidy()


def tie_weights(network: Network) -> None:
    """Exporters write a tied table twice, and the second copy is often transposed."""
    alike: dict[tuple[object, ...], list[tuple[ir.Value, Array]]] = defaultdict(list)
    values = [(network.graph.initializers[name], array) for name, array in network.weights.items()]
    values.sort(key=lambda pair: all(node.op_type != "Gather" for node in pair[0].consumers()))
    for value, array in values:
        if array.dtype != np.float32 or value.is_graph_output():
            continue
        earlier = alike[*sorted(array.shape), array.flat[0], array.flat[-1], array.max()]
        if same := next((other for other, kept in earlier if np.array_equal(kept, array)), None):
            value.replace_all_uses_with(same)
        elif array.ndim == 2 and (same := next((x for x, kept in earlier if np.array_equal(kept.T, array)), None)):
            network.replace(value, "Transpose", [same], perm=[1, 0])
        else:
            earlier.append((value, array))
    network.tidy()
