"""Exporting a task's graph with TorchScript's tracer first, and without copying the weights.

Dynamo takes several times as long on a cache, whose every tensor adds symbolic sizes. It is the fallback for a
model that the tracer cannot follow, or whose trace fails verification.
"""

from __future__ import annotations

from functools import partial

import onnx_ir as ir

from onnxport.graph import Array, Arrays
from onnxport.plugin import Job
from onnxport_pytorch.hub.idioms import following_idioms
from onnxport_pytorch.hub.scanning import make_loops
from onnxport_pytorch.libraries import collector_paused
from onnxport_pytorch.tracing import torchscript
from onnxport_pytorch.tracing.attempts import DYNAMO, Attempts, Route
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.size_branches import in_task_trace
from onnxport_pytorch.tracing.tidy import Exported

TOKEN_AXES = ("sequence", "past", "decoder_sequence")
MOST_STEPS = 1100
"""The longest sequence that a task is verified at."""


class TracerFirst(Attempts):
    def _routes(self) -> list[Route]:
        return [_TRACE, *([DYNAMO] if DYNAMO in super()._routes() else [])]


class DynamoFirst(Attempts):
    def _routes(self) -> list[Route]:
        return [route if route is DYNAMO else _TRACE for route in super()._routes()]


def _trace(job: Job, flat: FlatIO, feed: Arrays) -> Exported:
    find_branches = partial(in_task_trace, axes=TOKEN_AXES, longest=MOST_STEPS)
    with collector_paused(), following_idioms(flat):
        exported = torchscript.export_traced(job, flat, feed, find_branches=find_branches, with_weights=False)
    _attach_weights(exported.model.graph, flat)
    make_loops(exported.model)
    return exported


def _attach_weights(graph: ir.Graph, flat: FlatIO) -> None:
    """The weights were left as inputs. They become views of the module's own."""
    weights = flat.state_dict()
    for value in [value for value in graph.inputs if value.name in weights]:
        graph.inputs.remove(value)
        _attach(graph, value, weights[str(value.name)].numpy(force=True))


def _attach(graph: ir.Graph, value: ir.Value, array: Array) -> None:
    """A matrix is stored as it is read: transposed, or apart from those of the other experts."""
    readers = value.consumers()
    if (
        readers
        and array.ndim == 3
        and len(set(indices := list(map(_selected_index, readers))) - {None}) == len(readers)
    ):
        for reader, index in zip(readers, indices, strict=True):
            part = ir.Value(name=f"{value.name}.{index}", type=value.type)
            ir.convenience.replace_all_uses_with(reader.outputs[0], part)
            graph.remove(reader, safe=True)
            _attach(graph, part, array[index])
        return
    if readers and array.ndim == 2 and all(map(_is_transposition, readers)):
        array = array.T
        for reader in readers:
            ir.convenience.replace_all_uses_with(reader.outputs[0], value)
            graph.remove(reader, safe=True)
    value.const_value, value.shape = ir.Tensor(array, name=value.name), ir.Shape(array.shape)
    graph.register_initializer(value)


def _selected_index(node: ir.Node) -> int | None:
    if node.op_type != "Gather" or node.attributes.get_int("axis") or node.inputs[1] is None:
        return None
    index = ir.convenience.get_const_tensor(node.inputs[1])
    return int(index.numpy()) if index is not None and not index.shape.rank() else None


def _is_transposition(node: ir.Node) -> bool:
    return node.op_type == "Transpose" and list(node.attributes.get_ints("perm", [1, 0])) == [1, 0]


_TRACE = Route(torchscript.NAME, _trace)
