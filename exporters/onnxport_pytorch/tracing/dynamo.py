"""PyTorch's current exporter, which captures the model with `torch.export`."""

from __future__ import annotations

import ast
import inspect
import traceback
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ShapeInferencePass
from onnxscript import optimizer, version_converter

from onnxport._base.problems import log
from onnxport._opsets import lower
from onnxport.graph import Arrays
from onnxport.plugin import Job, OnnxportError, UnsupportedError
from onnxport_pytorch.libraries import collector_paused, patched, root_of
from onnxport_pytorch.operators import size_arithmetic
from onnxport_pytorch.operators.table import LIMITS, own_operators
from onnxport_pytorch.tracing.captured import axis_names, frozen_axes, nodes_of, operator_of, path_of
from onnxport_pytorch.tracing.corrections import dynamo_corrections
from onnxport_pytorch.tracing.faults import Freezing, Line, Use, failure, lines_in, module_path, unsupported, users_line
from onnxport_pytorch.tracing.internals import recurrences_of_any_length
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.size_branches import SymbolicReadings, in_program
from onnxport_pytorch.tracing.steps import Steps
from onnxport_pytorch.tracing.symbolic_sizes import numbers_that_stay_symbols
from onnxport_pytorch.tracing.tidy import Exported
from onnxport_pytorch.tracing.translations import UsersTranslations
from onnxport_pytorch.tracing.value_checks import passing_checks, stopped_at_a_check

NAME = "dynamo"
NATIVE_OPSET = 18
"""Below it, the result is lowered."""
_NEWEST_OPSET = 25


def export(job: Job, flat: FlatIO, feed: Arrays, keeping_symbols: Collection[str] = ()) -> Exported:
    """In the files `keeping_symbols`, Python's `len`, `int` and `float` leave a size dynamic."""
    try:
        return _export(job, flat, feed, keeping_symbols)
    except UnsupportedError as error:
        if not stopped_at_a_check(error):
            raise
    with passing_checks(flat, feed):
        return _export(job, flat, feed, keeping_symbols)


def _export(job: Job, flat: FlatIO, feed: Arrays, keeping_symbols: Collection[str]) -> Exported:
    auto = torch.export.Dim.AUTO  # an axis that the model fixes is read back afterwards
    shapes = [dict.fromkeys(positions, auto) for positions in flat.signature.axis_positions]
    readings, users = SymbolicReadings(flat, feed), UsersTranslations(job.converters)
    translations = size_arithmetic.translations() | dynamo_corrections(job.opset) | users.table
    try:
        with (
            collector_paused(),
            recurrences_of_any_length(),
            _resizes_left_unfolded(),
            flat.left_unchanged(),
            numbers_that_stay_symbols(keeping_symbols),
            own_operators(flat, users.table),
            readings.watching(),
        ):
            program: Any = torch.onnx.export(
                flat,
                flat.tensors(feed),
                dynamic_shapes=(tuple(shapes),) if any(shapes) else None,
                opset_version=min(max(job.opset, NATIVE_OPSET), _NEWEST_OPSET),
                dynamo=True,
                custom_translation_table=translations,
                verbose=False,
            )
        if job.opset > _NEWEST_OPSET:  # onnx's converter fails less often on the last few steps than on all of them
            version_converter.convert_version(program.model, job.opset, fallback=True)
    except Exception as error:
        log.debug("the dynamo exporter failed", exc_info=True)
        users.raise_mistake()
        if isinstance(root := root_of(error), OnnxportError | MemoryError):
            raise root from None
        uses = list(_unsupported_uses(error))
        raise (unsupported(uses) if uses else failure(NAME, error)) from error
    model: ir.Model = program.model
    captured: torch.export.ExportedProgram = program.exported_program
    if frozen := frozen_axes(flat.signature.specs, captured):
        raise readings.why_frozen(frozen)
    axes = axis_names(flat.signature.specs, captured)
    _lower(model, job.opset)
    for value in (value for node in model.graph for value in node.outputs):  # any may take an output's place
        if value.shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else axes.get(str(dim)) for dim in value.shape])
    with numbers_that_stay_symbols(keeping_symbols), own_operators(flat, users.table):
        doubtful, conditions = in_program(readings, captured, axes)
    return Exported(
        model,
        _module_of,
        doubtful_sizes=doubtful,
        conditions=conditions,
        line_of=_line_of,
        steps=Steps(captured, model.graph, users.files),
        freezing=Freezing(readings.files_with_numbers),
    )


def _resizes_left_unfolded() -> AbstractContextManager[object]:
    """onnxscript folds a resized table of positions in pure Python, which takes minutes. Runtimes do it at once."""
    if "should_fold" not in inspect.signature(optimizer.optimize_ir).parameters:
        return nullcontext()
    optimize = partial(optimizer.optimize_ir, should_fold=lambda node: False if node.op_type == "Resize" else None)
    return patched(optimizer, "optimize_ir", optimize)


def _lower(model: ir.Model, opset: int) -> None:
    """Also at its own opset, since the exporter writes some operators of later ones without a word."""
    if opset < NATIVE_OPSET:
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    if obstacles := lower(model, opset):
        obstacles.sort(key=lambda obstacle: -obstacle.least_opset)
        raise unsupported(Use(n.op_type, _module_of(n), _line_of(n), f"needs --opset {v}") for n, _, v in obstacles)


def _unsupported_uses(error: BaseException) -> Iterator[Use]:
    """The error names only the first operator, but its frames still hold the program and the registry."""
    try:
        from torch.onnx._internal.exporter._dispatching import dispatch
    except ImportError:  # it is private, and without it the error itself is reported
        return
    found: dict[str, Any] = {}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        found = frame.f_locals if "decomposed_program" in frame.f_locals else found
    if "registry" not in found:
        return
    for node in nodes_of(found["decomposed_program"]):
        if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace == "onnx":
            continue
        if dispatch(node, found["registry"])[0] is None:
            line = users_line(lines_in(node.meta.get("stack_trace") or ""))
            reason = LIMITS.get(node.target, "PyTorch has no conversion") + "; rewrite this call, or add --converters"
            yield Use(operator_of(node, node.target), path_of(node), line, reason)


def _line_of(node: ir.Node) -> Line | None:
    return users_line(lines_in(node.metadata_props.get("pkg.torch.onnx.stack_trace", "")))


def _module_of(node: ir.Node) -> str:
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
    return module_path(scopes[-1]) if scopes else ""
