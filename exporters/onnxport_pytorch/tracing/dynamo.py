"""PyTorch's current exporter, which captures the model with `torch.export`."""

from __future__ import annotations

import ast
import inspect
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnxscript import optimizer, version_converter

from onnxport._base.problems import log
from onnxport._exporting.converters import run_converters_file
from onnxport.graph import Arrays
from onnxport.plugin import Job, OnnxportError, UsageError
from onnxport_pytorch.libraries import collector_paused, patched, root_of
from onnxport_pytorch.tracing.captured import axis_names, nodes_of, operator_of, path_of, refuse_frozen_pooling
from onnxport_pytorch.tracing.corrections import dynamo_corrections
from onnxport_pytorch.tracing.faults import Line, Use, failure, lines_in, module_path, unsupported, users_line
from onnxport_pytorch.tracing.internals import recurrences_of_any_length
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.size_branches import SymbolicReadings, in_program
from onnxport_pytorch.tracing.tidy import Exported

NAME = "dynamo"
NATIVE_OPSET = 18
"""Below it, the result goes through onnx's version converter."""
_NEWEST_OPSET = 25


def export(job: Job, flat: FlatIO, feed: Arrays) -> Exported:
    auto = torch.export.Dim.AUTO  # an axis that the model fixes is read back afterwards
    shapes = [dict.fromkeys(positions, auto) for positions in flat.signature.axis_positions]
    readings = SymbolicReadings(flat, feed)
    translations = dynamo_corrections(job.opset) | _users_translations(job)
    try:
        with (
            collector_paused(),
            recurrences_of_any_length(),
            _resizes_left_unfolded(),
            flat.left_unchanged(),
            readings.watching(),
        ):
            program: Any = torch.onnx.export(
                flat,
                flat.tensors(feed),
                dynamic_shapes=(tuple(shapes),) if any(shapes) else None,
                opset_version=min(job.opset, _NEWEST_OPSET),
                dynamo=True,
                custom_translation_table=translations,
                verbose=False,
            )
        if job.opset > _NEWEST_OPSET:  # onnx's converter fails less often on the last few steps than on all of them
            version_converter.convert_version(program.model, job.opset, fallback=True)
    except Exception as error:
        log.debug("the dynamo exporter failed", exc_info=True)
        if isinstance(root := root_of(error), OnnxportError | MemoryError):
            raise root from None
        uses = list(_unsupported_uses(error))
        raise (unsupported(uses) if uses else failure(NAME, error)) from error
    model: ir.Model = program.model
    captured: torch.export.ExportedProgram = program.exported_program
    if too_new := list(_too_new(model)):
        raise unsupported(too_new)
    axes = axis_names(flat.signature.specs, captured)
    refuse_frozen_pooling(captured, axes)
    for value in model.graph.outputs:
        if value.shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else axes.get(str(dim)) for dim in value.shape])
    doubtful, conditions = in_program(readings, captured, axes)
    return Exported(model, _module_of, doubtful_sizes=doubtful, conditions=conditions, line_of=_line_of)


def _users_translations(job: Job) -> dict[Any, Any]:
    """The `translations` of each `--converters` file: an onnxscript function for each PyTorch operator."""
    table: dict[Any, Any] = {}
    for file in job.converters:
        found = run_converters_file(file).get("translations")
        if not isinstance(found, dict):
            advice = "Write `translations = {torch.ops.aten.NAME.default: function}`, as docs/plugins.md shows."
            raise UsageError("no_converters", "the file defines no translations.", advice=advice, file=file)
        table |= found
    return table


def _resizes_left_unfolded() -> AbstractContextManager[object]:
    """onnxscript folds a resized table of positions in pure Python, which takes minutes. Runtimes do it at once."""
    if "should_fold" not in inspect.signature(optimizer.optimize_ir).parameters:
        return nullcontext()
    optimize = partial(optimizer.optimize_ir, should_fold=lambda node: False if node.op_type == "Resize" else None)
    return patched(optimizer, "optimize_ir", optimize)


def _too_new(model: ir.Model) -> Iterator[Use]:
    """The exporter writes some operators of later opsets without a word."""
    opset = model.opset_imports[""]
    for node in model.graph.all_nodes():
        if node.domain == "" and not onnx.defs.has(node.op_type, opset, ""):
            later = range(opset, onnx.defs.onnx_opset_version() + 1)
            if needed := next((version for version in later if onnx.defs.has(node.op_type, version, "")), None):
                yield Use(node.op_type, _module_of(node), _line_of(node), f"needs --opset {needed}")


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
            reason = "PyTorch has no conversion; rewrite this call, or add --converters"
            yield Use(operator_of(node, node.target), path_of(node), line, reason)


def _line_of(node: ir.Node) -> Line | None:
    return users_line(lines_in(node.metadata_props.get("pkg.torch.onnx.stack_trace", "")))


def _module_of(node: ir.Node) -> str:
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
    return module_path(scopes[-1]) if scopes else ""
