"""Exporting a task's graph with TorchScript's tracer first, and without copying the weights.

Dynamo takes several times as long on a cache, whose every tensor adds symbolic sizes. It is the fallback for a
model that the tracer cannot follow, or whose trace fails verification.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch

from onnxport.graph import Arrays
from onnxport.plugin import Job
from onnxport_pytorch.libraries import collector_paused
from onnxport_pytorch.tracing import torchscript, trace_hazards
from onnxport_pytorch.tracing.attempts import DYNAMO, Attempts, Route
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.tidy import Exported
from onnxport_pytorch.tracing.trace_branches import branching_sizes

TOKEN_AXES = ("sequence", "past", "decoder_sequence")
MOST_STEPS = 1100
"""The longest sequence that a task is verified at."""
_LEAST_THRESHOLD = 3
"""Smaller sizes are always tried."""


class TracerFirst(Attempts):
    def _routes(self) -> list[Route]:
        return [_TRACE, *([DYNAMO] if DYNAMO in super()._routes() else [])]


class DynamoFirst(Attempts):
    def _routes(self) -> list[Route]:
        return [route if route is DYNAMO else _TRACE for route in super()._routes()]


def _trace(job: Job, flat: FlatIO, feed: Arrays) -> Exported:
    export = partial(torch.onnx.export, export_params=False, do_constant_folding=False)
    with (
        mock.patch.object(torch.onnx, "export", export),
        # The general search for branches runs the model again for each axis. Thresholds are found in this one trace.
        mock.patch.object(trace_hazards, "size_findings", return_value=({}, [])),
        _size_thresholds() as thresholds,
        collector_paused(),
    ):
        exported = torchscript.export_traced(job, flat, feed)
    if any(threshold >= MOST_STEPS for threshold in thresholds):  # too long to verify, so the bound must be exact
        exported = replace(exported, conditions=branching_sizes(flat, feed)[1])
    _attach_weights(exported.model.graph, flat)
    sizes = sorted({threshold + step for threshold in thresholds for step in (0, 1)})
    doubtful = {axis: sizes for axis in flat.signature.axes if axis in TOKEN_AXES and sizes}
    return replace(exported, doubtful_sizes={**exported.doubtful_sizes, **doubtful})


@contextmanager
def _size_thresholds() -> Iterator[set[int]]:
    """The numbers that the model compares a size with, as in `if length > window`. In a trace a size is a tensor."""
    found: set[int] = set()

    def noting(compare: Any) -> Any:
        def method(tensor: torch.Tensor, other: object) -> Any:
            is_size = tensor.ndim == 0 and tensor.dtype == torch.int64
            if is_size and isinstance(other, int) and other >= _LEAST_THRESHOLD:
                found.add(other)
            return compare(tensor, other)

        return method

    with ExitStack() as stack:
        for name in ("__lt__", "__le__", "__gt__", "__ge__"):
            stack.enter_context(mock.patch.object(torch.Tensor, name, noting(getattr(torch.Tensor, name))))
        yield found


def _attach_weights(graph: ir.Graph, flat: FlatIO) -> None:
    """The weights were left as inputs. They become views of the module's own, transposed where only that is read."""
    weights = flat.state_dict()
    for value in [value for value in graph.inputs if value.name in weights]:
        graph.inputs.remove(value)
        array, readers = weights[str(value.name)].numpy(force=True), value.consumers()
        if readers and array.ndim == 2 and all(map(_is_transposition, readers)):
            array = array.T
            for reader in readers:
                ir.convenience.replace_all_uses_with(reader.outputs[0], value)
                graph.remove(reader, safe=True)
        value.const_value, value.shape = ir.Tensor(array, name=value.name), ir.Shape(array.shape)
        graph.register_initializer(value)


def _is_transposition(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and list(node.attributes.get_ints("perm", [1, 0])) == [1, 0]


_TRACE = Route(torchscript.NAME, _trace)
