"""Finding the writes that the exporter drops in compiled code, where one tensor can have several names.

In Python, `z = y.contiguous()` may give `y` itself, and so does taking it from a list. In TorchScript's graph these are
two values, and the exporter changes only the one that is written to.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from onnxport_pytorch.tracing.faults import Use, use_of

_MAY_GIVE_ITS_INPUT = ("aten::to", "aten::contiguous", "aten::type_as", "aten::dropout", "aten::cpu", "aten::float")
_TAKES_FROM_A_LIST = ("aten::__getitem__", "prim::ListUnpack", "prim::TupleUnpack", "prim::TupleIndex")
_SLICES = ("aten::slice", "aten::select")


def lost_in_scripts(model: torch.nn.Module) -> Iterator[Use]:
    if not isinstance(model, torch.jit.ScriptModule):
        yield from (use for child in model.children() for use in lost_in_scripts(child))
    elif hasattr(model, "forward"):
        graph = model.inlined_graph  # a copy, which must outlive its nodes
        torch._C._jit_pass_constant_propagation(graph)  # this decides each `if inplace`
        yield from [use_of(node, "") for node in _nodes(graph) if _is_lost(node)]


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        yield from (inner for part in node.blocks() for inner in _nodes(part))


def _is_lost(node: Any) -> bool:
    if not node.kind().startswith("aten::") or "!)" not in (schema := node.schema()):
        return False
    if "!) out" in schema:
        return True
    if not isinstance((written := next(node.inputs())).type(), torch.TensorType):
        return False
    while written.node().kind() in _SLICES:
        written = next(written.node().inputs())
    while written.node().kind() in (*_MAY_GIVE_ITS_INPUT, *_TAKES_FROM_A_LIST):
        written = next(written.node().inputs())
        later = [use.user.kind() for use in written.uses() if use.user.isAfter(node)]
        if set(later) - {"aten::size", "prim::dtype", "prim::device"} and "aten::_set_item" not in later:
            return True
    return False
