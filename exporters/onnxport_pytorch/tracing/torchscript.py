"""PyTorch's older exporter. It takes scripted models, torchvision's detectors, and what dynamo fails on."""

from __future__ import annotations

import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from onnxscript import version_converter

from onnxport._base.problems import log
from onnxport.graph import Arrays
from onnxport.plugin import Job, OnnxportError, UnsupportedError
from onnxport_pytorch.libraries import cause_of, patched
from onnxport_pytorch.tracing.dynamo import NATIVE_OPSET
from onnxport_pytorch.tracing.faults import Use, failure, module_path, unsupported, use_of
from onnxport_pytorch.tracing.internals import script_registry
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.lost_writes import refuse_lost_writes
from onnxport_pytorch.tracing.script_corrections import torchscript_corrections
from onnxport_pytorch.tracing.size_branches import Branches, TracedReadings, in_trace
from onnxport_pytorch.tracing.tidy import Exported
from onnxport_pytorch.tracing.trace_hazards import refuse_frozen_sizes, refuse_value_reads

NAME = "TorchScript"
_NEWEST_OPSET = 20
"""Above it, the result goes through the version converter."""
_REMOVED_BY_PASSES = ("Int", "Float", "Bool", "ScalarImplicit", "copy", "warn", "format")


def export_traced(
    job: Job,
    flat: FlatIO,
    feed: Arrays,
    *,
    find_branches: Callable[[TracedReadings], Branches] = in_trace,
    with_weights: bool = True,
) -> Exported:
    """Run the model once and record what it does. A model that is scripted already keeps its branches and loops.

    Without `with_weights`, the weights are left as inputs of the graph, and nothing copies them.
    """
    readings = TracedReadings(flat, feed)
    with readings.watching():
        model = _convert(job, flat, feed, with_weights)
    refuse_value_reads(readings)
    refuse_lost_writes(flat, feed)
    doubtful, conditions = find_branches(readings)
    if not job.wants_reference:
        refuse_frozen_sizes(readings, conditions)
    return Exported(model, _path_finder(flat), infer_shapes=True, doubtful_sizes=doubtful, conditions=conditions)


def export_scripted(job: Job, flat: FlatIO, feed: Arrays) -> Exported:
    """Compile the model's source code, which keeps the branches that depend on its input."""
    try:
        with warnings.catch_warnings(action="ignore"):
            scripted = FlatIO(job, torch.jit.script(flat.model), flat.signature)
    except Exception as error:
        raise UnsupportedError("export_failed", f"torch.jit.script fails ({cause_of(error)}).") from error
    scripted.outputs = flat.outputs
    return export_traced(job, scripted, feed)


def _convert(job: Job, flat: FlatIO, feed: Arrays, with_weights: bool) -> ir.Model:
    opset = min(job.opset, _NEWEST_OPSET)
    axes = zip(flat.signature.names, flat.signature.axis_positions, strict=True)
    module: torch.nn.Module = flat
    try:
        if any(isinstance(part, torch.jit.ScriptModule) for part in flat.modules()):
            module = _trace(flat, feed)  # the exporter's own trace cannot
        # It needs a folder for a model past 2 GB, and would print its whole graph on a failure.
        with (
            tempfile.TemporaryDirectory() as folder,
            patched(torch._C, "_jit_onnx_log", lambda *_: None),
            torchscript_corrections(flat, opset),
            flat.left_unchanged(),
            _keeping_first_buffers(flat),
        ):
            path = str(Path(folder, "model.onnx"))
            torch.onnx.export(
                module,
                flat.tensors(feed),
                path,
                input_names=flat.signature.names,
                dynamic_axes={name: found for name, found in axes if found},
                opset_version=opset,
                export_params=with_weights,
                do_constant_folding=with_weights,
                keep_initializers_as_inputs=False,
                dynamo=False,
            )
            model = ir.from_proto(onnx.load(path))
        if job.opset > opset:
            version_converter.convert_version(model, job.opset, fallback=True)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        log.debug("the TorchScript exporter failed", exc_info=True)
        uses = list(_unsupported_uses(flat, feed, opset, error))
        raise (unsupported(uses) if uses else _failure(error, opset)) from error
    return model


def _keeping_first_buffers(flat: FlatIO) -> AbstractContextManager[object]:
    """The exporter reads the buffers after the trace, when `forward` may have replaced some."""
    first = [(part._buffers, dict(part._buffers)) for part in flat.modules() if isinstance(part._buffers, dict)]

    def put_back(*_: object) -> None:
        for table, buffers in first:
            table.update(buffers)

    return flat.register_forward_hook(put_back)


def _failure(error: Exception, opset: int) -> UnsupportedError:
    failed = failure(NAME, error)
    if opset < NATIVE_OPSET and "opset" in str(error).lower():
        return UnsupportedError("export_failed", f"{failed} Or try a newer --opset than {opset}.")
    return failed


def _unsupported_uses(flat: FlatIO, feed: Arrays, opset: int, error: Exception) -> Iterator[Use]:
    """The error names only the first operator, so the others are looked up in the exporter's registry."""
    registry = script_registry()
    too_old = re.search(r"export of (\w+) in opset \d+.*? opset version (\d+)", str(error))
    if not too_old and not isinstance(error, torch.onnx.errors.UnsupportedOperatorError):
        return
    for node in _traced_nodes(flat, feed):
        op = use_of(node, "").op
        least = int(too_old[2]) if too_old and op == f"aten::{too_old[1]}" else opset
        opsets = [
            n
            for n in range(least, _NEWEST_OPSET + 1)
            if registry.is_registered_op(op.removesuffix("_"), n) or registry.is_registered_op(op, n)
        ]
        if op.startswith("prim::") or op.removeprefix("aten::") in _REMOVED_BY_PASSES or opset in opsets:
            continue
        reason = f"needs --opset {opsets[0]}" if opsets else "the TorchScript exporter has no conversion"
        yield use_of(node, reason)


def _trace(flat: FlatIO, feed: Arrays) -> torch.jit.ScriptModule:
    with flat.left_unchanged():
        traced: torch.jit.ScriptModule = torch.jit.trace(flat, flat.tensors(feed), check_trace=False)
    return traced


def _traced_nodes(flat: FlatIO, feed: Arrays) -> Iterator[torch.Node]:
    graph = _trace(flat, feed).inlined_graph
    torch._C._jit_pass_dce(graph)
    pending = list(graph.nodes())[::-1]
    while pending:
        node = pending.pop()
        pending += [inner for block in node.blocks() for inner in block.nodes()][::-1]
        yield node


def _path_finder(flat: FlatIO) -> Callable[[ir.Node], str]:
    """Node names spell a path as `/model/layer1/layer1.0/conv1/Conv`, with `_1` added for a module's second call."""
    paths = {path for path, _ in flat.named_modules()}

    def path_of(node: ir.Node) -> str:
        path = ""
        for step in (node.name or "").split("/")[1:-1]:
            parents = (path, path.rpartition(".")[0], path.rpartition(".")[0].rpartition(".")[0])
            guesses = (
                f"{parent}.{name}".lstrip(".") for name in (step, re.sub(r"_\d+$", "", step)) for parent in parents
            )
            path = next((guess for guess in guesses if guess in paths), path)
        return module_path(path)

    return path_of
