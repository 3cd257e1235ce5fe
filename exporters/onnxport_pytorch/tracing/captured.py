"""What a program that `torch.export` has captured says about the user's code and about the dynamic axes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from traceback import FrameSummary
from typing import Any

import torch

from onnxport._base.dims import axes_in, size_of
from onnxport.plugin import TensorSpec
from onnxport_pytorch.tracing.faults import is_branch, module_path
from onnxport_pytorch.tracing.symbolic_sizes import Formula

LARGEST_PLAUSIBLE = 1 << 18
"""Larger numbers in PyTorch's guards are the limits of its own kernels and index types."""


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


def _inputs(program: torch.export.ExportedProgram) -> list[torch.Tensor]:
    names = program.graph_signature.user_inputs
    return [node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in names]


def _dynamic_sizes(specs: Sequence[TensorSpec], program: torch.export.ExportedProgram) -> Iterator[tuple[str, str]]:
    """Each dynamic axis, with PyTorch's formula for it."""
    for spec, tensor in zip(specs, _inputs(program), strict=True):
        pairs = zip(spec.shape or (), tensor.shape, strict=True)
        yield from ((dim, str(size)) for dim, size in pairs if isinstance(dim, str))


def frozen_axes(specs: Sequence[TensorSpec], program: torch.export.ExportedProgram) -> list[str]:
    """Those to which the model has left only one size."""
    single = {str(symbol) for symbol, span in program.range_constraints.items() if span.lower == span.upper}
    return [dim for dim, size in _dynamic_sizes(specs, program) if size.isdigit() or size in single]


def axis_names(specs: Sequence[TensorSpec], program: torch.export.ExportedProgram) -> dict[str, str]:
    """Our name for each of PyTorch's symbols."""
    return {size: dim for dim, size in reversed(list(_dynamic_sizes(specs, program)))}


def assumed_sizes(
    program: torch.export.ExportedProgram, axes: Mapping[str, str], sizes: Mapping[str, int]
) -> dict[str, set[int]]:
    """For each axis, the nearest sizes below and above the example's `sizes` at which PyTorch's assumptions fail.

    The ONNX model keeps none of them. They count as one, since mostly the model just fails there, or nothing changes.
    """
    found = {axis: set[int]() for axis in sizes}
    dynamic: list[Any] = [size for tensor in _inputs(program) for size in tensor.shape if str(size) in axes]
    symbols = {size.node.expr: axes[str(size)] for size in dynamic if size.node.expr.is_Symbol}
    if not symbols:
        return found
    shapes = dynamic[0].node.shape_env
    assumed = [check.expr for checks in shapes.deferred_runtime_asserts.values() for check in checks]
    assumed += [guard.expr for guard in shapes.guards]
    for symbol, span in program.range_constraints.items():
        assumed += [symbol >= span.lower] if span.lower.is_Integer else []
        assumed += [symbol <= span.upper] if span.upper.is_Integer else []
    for group in (assumed, *([limit] for limit in _declared_limits(shapes))):
        for axis, others in found.items():
            others.update(_nearest_failures(group, symbols, axis, sizes))
    return found


def _declared_limits(shapes: Any) -> Iterator[Formula]:
    """The upper limits that the model's own code has set, as with `torch._check`. Each counts by itself."""
    for symbol, places in getattr(shapes, "var_to_range_sloc", {}).items():
        span, frame = shapes.var_to_range.get(symbol), places.upper.framework_loc
        is_limited = span is not None and span.upper.is_Integer
        if is_limited and isinstance(frame, FrameSummary) and is_branch((frame.filename, frame.lineno or 0)):
            yield symbol <= span.upper


def _nearest_failures(
    assumed: Sequence[Formula], symbols: Mapping[Formula, str], axis: str, sizes: Mapping[str, int]
) -> list[int]:
    """The sizes beside the example's and beside the assumptions' own numbers are tried."""
    size, own = sizes[axis], {symbol for symbol, dim in symbols.items() if axis in axes_in(dim)}
    relevant = [f for f in dict.fromkeys(assumed) if own & f.free_symbols and f.free_symbols <= symbols.keys()]

    def fails(other: int) -> bool:
        values = {symbol: size_of(dim, {**sizes, axis: other}) for symbol, dim in symbols.items()}
        try:
            return not all(formula.xreplace(values) for formula in relevant)
        except (ZeroDivisionError, AssertionError):  # a layer's result would be empty
            return False

    numbers = {int(number) for formula in relevant for number in re.findall(r"\b\d+\b", str(formula))}
    near = {number + step for number in (size, *numbers) for step in (-1, 0, 1)} | {1}
    below = sorted((other for other in near if 0 < other < size), reverse=True)
    above = sorted(other for other in near if size < other <= LARGEST_PLAUSIBLE)
    return [first for side in (below, above) if (first := next(filter(fails, side), None))]
