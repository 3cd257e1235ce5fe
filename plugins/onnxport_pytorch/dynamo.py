"""PyTorch's current exporter, which captures the model with `torch.export`."""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch

from onnxport._problems import log
from onnxport._specs import Arrays
from onnxport.plugin import Job, OnnxportError
from onnxport_pytorch.faults import Use, failure, frozen_axis, lines_in, module_path, unsupported, users_line
from onnxport_pytorch.flat import Flat
from onnxport_pytorch.libraries import collector_paused, root_of
from onnxport_pytorch.tidy import Exported

NAME = "dynamo"
NATIVE_OPSET = 18
"""Below it, the result goes through onnx's version converter."""


def export(job: Job, flat: Flat, feed: Arrays) -> Exported:
    auto = torch.export.Dim.AUTO  # an axis that the model fixes is read back afterwards
    shapes = [
        {i: auto for i, dim in enumerate(spec.shape or ()) if isinstance(dim, str)} for spec in flat.signature.specs
    ]
    try:
        with collector_paused(), _recurrences_of_any_length():
            program = torch.onnx.export(
                flat,
                flat.tensors(feed),
                dynamic_shapes=(tuple(shapes),) if any(shapes) else None,
                opset_version=job.opset,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        log.debug("the dynamo exporter failed", exc_info=True)
        if isinstance(root := root_of(error), OnnxportError | MemoryError):
            raise root from None
        uses = list(_unsupported_uses(error))
        raise (unsupported(uses) if uses else failure(NAME, error)) from error
    model = program.model
    axes = _axis_names(flat, model)
    log.debug("ranges: %s", program.exported_program.range_constraints)
    limits = _limits(program.exported_program, axes)
    _refuse_frozen_pooling(program.exported_program, axes)
    for value in model.graph.outputs:
        if value.shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else axes.get(str(dim)) for dim in value.shape])
    return Exported(model, _module_of, limits=limits)


@contextmanager
def _recurrences_of_any_length() -> Iterator[None]:
    """Keep an LSTM's or GRU's length symbolic, in every export of a process.

    PyTorch swaps in loops for these operators only while it captures. Its later passes unroll them, so the example's
    length gets into the shapes; and the unrolling kernel stays in the dispatch cache, where the next export finds it.
    """
    from torch.export import _patches

    operators = (torch.ops.aten.lstm.input, torch.ops.aten.gru.input)
    with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
        try:
            for operator in operators:
                operator._dispatch_cache.clear()
            yield
        finally:
            for operator in operators:
                operator._dispatch_cache.clear()


def _axis_names(flat: Flat, model: ir.Model) -> dict[str, str]:
    """Our name for each of PyTorch's symbols. Raises if the model has made one a constant."""
    names: dict[str, str] = {}
    for spec, value in zip(flat.signature.specs, model.graph.inputs, strict=True):
        for axis, found in zip(spec.shape or (), value.shape, strict=True):
            if isinstance(axis, str) and str(found).isdigit():
                raise frozen_axis(axis, f"the model's code fixes it at the example's size, {found}")
            if isinstance(axis, str):
                names.setdefault(str(found), axis)
    return names


def _limits(program: torch.export.ExportedProgram, axes: dict[str, str]) -> dict[str, tuple[int, int | None]]:
    """The least and the largest size for which each axis was captured. Raises if they are the same."""
    limits = {}
    for symbol, span in program.range_constraints.items():
        if axis := axes.get(str(symbol)):
            if span.lower == span.upper:
                raise frozen_axis(axis, f"the model's code fixes it at the example's size, {span.lower}")
            limits[axis] = int(span.lower), int(span.upper) if span.upper.is_Integer else None
    return limits


def _refuse_frozen_pooling(program: torch.export.ExportedProgram, axes: dict[str, str]) -> None:
    """Adaptive pooling to a size other than 1 gets the example's windows, and PyTorch does not say so."""
    for node in _nodes(program):
        if not re.fullmatch(r"adaptive_(avg|max)_pool\dd\w*", _function_of(node)) or "mean" in str(node.target):
            continue
        spatial = int(re.findall(r"\d", _function_of(node))[0])
        for source in node.all_input_nodes[:1]:
            sizes = " ".join(map(str, getattr(source.meta.get("val"), "shape", ())[-spatial:]))
            if frozen := [axes[symbol] for symbol in re.findall(r"\w+", sizes) if symbol in axes]:
                place = _path_of(node) or "forward"
                raise frozen_axis(frozen[0], f"the adaptive pooling in {place} is exported for one size")


def _unsupported_uses(error: BaseException) -> Iterator[Use]:
    """The error names only the first operator, but its frames still hold the program and the registry."""
    from torch.onnx._internal.exporter._dispatching import dispatch

    found: dict[str, Any] = {}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        found = frame.f_locals if "decomposed_program" in frame.f_locals else found
    if not found:
        return
    for node in _nodes(found["decomposed_program"]):
        is_operator = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace != "onnx"
        if is_operator and dispatch(node, found["registry"])[0] is None:
            line = users_line(lines_in(node.meta.get("stack_trace") or ""))
            yield Use(_operator_of(node), _path_of(node), line, "PyTorch has no conversion; rewrite this call")


def _nodes(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    """Those in branches and loops too."""
    return [node for part in program.graph_module.modules() for node in part.graph.nodes]


def _function_of(node: torch.fx.Node) -> str:
    """What the user called, such as `linalg_eigvalsh`, which PyTorch has since broken into other operators."""
    return str(node.meta.get("torch_fn", ("", ""))[1]).rpartition(".")[2]


def _operator_of(node: torch.fx.Node) -> str:
    called = _function_of(node)
    return (
        f"aten::{called}"
        if hasattr(torch.ops.aten, called or "-") and called != "default"
        else node.target._schema.name
    )


def _path_of(node: torch.fx.Node) -> str:
    scopes = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return module_path(scopes[-1]) if scopes else ""


def _module_of(node: ir.Node) -> str:
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
    return module_path(scopes[-1]) if scopes else ""
