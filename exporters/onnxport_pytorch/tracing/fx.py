"""What the nodes of a captured program remember of the user's code."""

from __future__ import annotations

import torch

from onnxport_pytorch.tracing.faults import module_path


def nodes_of(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    """Those in branches and loops too."""
    return [node for part in program.graph_module.modules() for node in part.graph.nodes]


def function_of(node: torch.fx.Node) -> str:
    """What the user called, such as `linalg_eigvalsh`, which PyTorch has since broken into other operators."""
    return str(node.meta.get("torch_fn", ("", ""))[1]).removesuffix(".default").rpartition(".")[2]


def operator_of(node: torch.fx.Node, target: torch._ops.OpOverload) -> str:
    called = function_of(node)
    is_aten = called and target.namespace in ("aten", "prims") and hasattr(torch.ops.aten, called)
    return f"aten::{called}" if is_aten else str(target._schema.name)


def path_of(node: torch.fx.Node) -> str:
    scopes = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return module_path(scopes[-1]) if scopes else ""
