"""Simplifying a graph without changing what it computes, with onnxslim."""

from __future__ import annotations

import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateInitializersPass, RemoveUnusedOpsetsPass

from onnxport._formats.onnx_file import LARGE
from onnxport._optimize.passes.layers import uses_of
from onnxport._optimize.passes.network import Network, RewriteFailed, using_library
from onnxport._runtime.ort import onnxruntime

_MOST_SHOWN = 1 << 30
"""Bytes of weights that onnxslim is shown. It serialises the model, which protobuf cannot do past 2 GB."""
_LARGE_MATRIX = 1 << 20
"""Bytes from which a table or the matrix of a MatMul is not shown either, since nothing would be folded into it."""
_SMALL = 1 << 16
"""Bytes that a folded constant may have, even in a model with no weight as large."""


def inlined(network: Network) -> Network:
    """The network with its own functions written out as nodes, which the other rewrites can see."""
    if not network.model.functions:
        return network
    shell = network.shell()
    for entry in (entry for function in shell.functions for entry in function.opset_import):
        # ONNX lets a function import another opset only if its operators are the same in the model's.
        entry.version = network.model.opset_imports.get(entry.domain, entry.version)
    with using_library():
        return Network.of(onnx.inliner.inline_local_functions(shell), network.weights)


def simplified(network: Network, *, fuse: bool, may_grow: bool = False) -> Network:
    """Fold constants and drop dead nodes. With `fuse`, also merge nodes, such as batch normalisation into Conv.

    Folding can enlarge a file, as when it transposes a tied weight or widens an int8 one. Unless the file `may_grow`,
    only small constants are then folded.
    """
    largest = max((array.nbytes for array in network.weights.values()), default=0)
    network = _with_each_constant_once(network.copy())
    result = _slimmed(network, fuse, max(largest, _SMALL))
    if not may_grow and result.size > 1.02 * network.size + LARGE:
        result = _slimmed(network, fuse, LARGE)
    if added := foreign_operators(result) - foreign_operators(network):
        raise RewriteFailed(f"it added {min(added)}, which is not a standard operator")
    return result


def foreign_operators(network: Network) -> set[str]:
    return {f"{n.domain}.{n.op_type}" for n in network.graph.all_nodes() if n.domain not in ("", "ai.onnx.ml")}


def drop_unused_domains(network: Network) -> None:
    if not network.model.functions:
        RemoveUnusedOpsetsPass()(network.model)


def _needs_no_folding(weight: ir.Value, rank: int) -> bool:
    """A Transpose is folded, unless that would store a tied table twice."""
    direct, users = (
        {node.op_type for node in x} for x in (weight.consumers(), (u.node for u in uses_of(weight, rank)))
    )
    return users <= {"MatMul", "Gather"} and direct != {"Transpose"} and not weight.is_graph_output()


def _slimmed(network: Network, fuse: bool, largest_folded: int) -> Network:
    onnxruntime()  # onnxslim uses it, and its telemetry must be off first
    import onnxslim

    hidden, shown = {}, 0
    for name, array in sorted(network.weights.items(), key=lambda item: item[1].nbytes):
        value = network.graph.initializers[name]
        is_idle = array.nbytes >= _LARGE_MATRIX and _needs_no_folding(value, array.ndim)
        shown += 0 if is_idle else array.nbytes
        if is_idle or shown > _MOST_SHOWN:
            hidden[name] = array
    skipped = ["weight_tying"]  # it compares every pair of constants
    skipped += [] if fuse else ["graph_fusion", "dead_node_elimination", "subexpression_elimination"]
    options = {"size_threshold": largest_folded, "skip_optimizations": skipped}
    with using_library():  # its shape inference starts at opset 7
        slim = onnxslim.slim(network.whole(hidden), no_shape_infer=network.opset < 7, **options)
        return _with_each_constant_once(network.rebuilt(slim, hidden))


def _with_each_constant_once(network: Network) -> Network:
    """The small ones. Nodes that differ only in which copy they read can then be merged."""
    with using_library():
        DeduplicateInitializersPass(size_limit=LARGE // 8 - 1)(network.model)
    return network
