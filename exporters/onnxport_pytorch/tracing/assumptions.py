"""What `torch.export` assumed about the dynamic axes. The ONNX model keeps none of it, and accepts any size."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import FrameSummary
from typing import Any

import torch

from onnxport._base.specs import size_of
from onnxport.plugin import TensorSpec
from onnxport_pytorch.tracing.faults import frozen_axis, is_users, only_checks
from onnxport_pytorch.tracing.fx import function_of, nodes_of, path_of

LARGEST_PLAUSIBLE = 1 << 18
"""Larger numbers in PyTorch's guards are the limits of its own kernels and index types."""
_SYMBOLIC_FILES = re.compile(r"torch.(fx.experimental|utils._traceback|__init__)")
"""Where PyTorch turns a question about a size into a condition."""


def axis_names(specs: Sequence[TensorSpec], program: torch.export.ExportedProgram) -> dict[str, str]:
    """Our name for each of PyTorch's symbols. Raises if the model has left an axis only one size."""
    spans = {str(symbol): span for symbol, span in program.range_constraints.items()}
    names: dict[str, str] = {}
    for spec, tensor in zip(specs, _inputs(program), strict=True):
        for axis, size in zip(spec.shape or (), tensor.shape, strict=True):
            if not isinstance(axis, str):
                continue
            span = spans.get(str(size))
            if str(size).isdigit() or (span and span.lower == span.upper):
                raise frozen_axis(axis, "the model's code turns its size into a constant, as len() and int() do")
            names.setdefault(str(size), axis)
    return names


def refuse_frozen_pooling(program: torch.export.ExportedProgram, axes: Mapping[str, str]) -> None:
    """Adaptive pooling to a size other than 1 gets the example's windows, and PyTorch does not say so."""
    for node in nodes_of(program):
        pooling = re.fullmatch(r"adaptive_(?:avg|max)_pool(\d)d\w*", function_of(node))
        if not pooling or "pool" not in str(node.target):  # pooling to 1 has become a mean
            continue
        sizes = node.all_input_nodes[0].meta["val"].shape[-int(pooling[1]) :]
        if frozen := [axes[symbol] for symbol in re.findall(r"\w+", str(sizes)) if symbol in axes]:
            raise frozen_axis(
                frozen[0], f"the adaptive pooling in {path_of(node) or 'forward'} is exported for one size"
            )


def doubtful_sizes(
    program: torch.export.ExportedProgram, axes: Mapping[str, str], sizes: Mapping[str, int]
) -> dict[str, list[int]]:
    """For each axis, the nearest sizes below and above the example's `sizes` at which an assumption is false.

    There the model may take another branch, as after `if x.shape[0] > 4`. Each such line of the model counts by itself.
    What PyTorch's own operators assumed counts as one, since mostly the model just fails there, or nothing changes.
    """
    dynamic: list[Any] = [size for tensor in _inputs(program) for size in tensor.shape if str(size) in axes]
    symbols = {size.node.expr: axes[str(size)] for size in dynamic if size.node.expr.is_Symbol}
    if not symbols:
        return {}
    shapes = dynamic[0].node.shape_env
    conditions = [check.expr for checks in shapes.deferred_runtime_asserts.values() for check in checks]
    conditions += [guard.expr for guard in shapes.guards]
    for symbol, span in program.range_constraints.items():
        conditions += [symbol >= span.lower] if span.lower.is_Integer else []
        conditions += [symbol <= span.upper] if span.upper.is_Integer else []
    branches = _branches(shapes)
    found: dict[str, list[int]] = {}
    for axis, size in sizes.items():
        own = {symbol for symbol, dim in symbols.items() if axis in dim.split("+")}
        relevant = [c for c in dict.fromkeys(conditions) if own & c.free_symbols and c.free_symbols <= symbols.keys()]

        def fails(group: Sequence[Any], other: int, axis: str = axis) -> bool:
            values = {symbol: size_of(dim, {**sizes, axis: other}) for symbol, dim in symbols.items()}
            try:
                return not all(condition.xreplace(values) for condition in group)
            except (ZeroDivisionError, AssertionError):  # a layer's result would be empty
                return False

        others = set(_nearest_failures(relevant, size, partial(fails, relevant)))
        for branch in (condition for condition in relevant if condition in branches):
            others.update(_nearest_failures([branch], size, partial(fails, [branch]), searching=True))
        if others:
            found[axis] = sorted(others)
    return found


def _branches(shapes: Any) -> set[Any]:
    """The conditions that the model's own Python asked about, apart from its checks and its operators' own."""
    asked = [(guard.expr, getattr(getattr(guard, "sloc", None), "framework_loc", None)) for guard in shapes.guards]
    for check in (check for checks in shapes.deferred_runtime_asserts.values() for check in checks):
        callers = [frame for frame in check.stack.summary() if not _SYMBOLIC_FILES.search(frame.filename)]
        asked += [(check.expr, frame) for frame in callers[-1:]]
    for symbol, places in getattr(shapes, "var_to_range_sloc", {}).items():  # a plain bound only narrows a range
        span = shapes.var_to_range.get(symbol)
        if span is not None and span.upper.is_Integer:
            asked.append((symbol <= span.upper, places.upper.framework_loc))
    return {
        condition
        for condition, frame in asked
        if isinstance(frame, FrameSummary)
        and is_users(frame.filename)
        and not only_checks((frame.filename, frame.lineno or 0))
    }


def _nearest_failures(
    conditions: Sequence[Any], size: int, fails: Callable[[int], bool], *, searching: bool = False
) -> list[int]:
    """The sizes beside the conditions' own numbers are tried. `searching` also finds the bound in `h * w > 4096`."""
    numbers = {int(number) for condition in conditions for number in re.findall(r"\b\d+\b", str(condition))}
    near = {number + step for number in (size, *numbers) for step in (-1, 0, 1)} | {1}
    if searching and fails(LARGEST_PLAUSIBLE):
        near.add(size + bisect_left(range(size, LARGEST_PLAUSIBLE), True, key=fails))
    below = sorted((other for other in near if 0 < other < size), reverse=True)
    above = sorted(other for other in near if size < other <= LARGEST_PLAUSIBLE)
    return [first for side in (below, above) if (first := next(filter(fails, side), None))]


def _inputs(program: torch.export.ExportedProgram) -> list[torch.Tensor]:
    names = program.graph_signature.user_inputs
    return [node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in names]
