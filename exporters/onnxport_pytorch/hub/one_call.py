"""Tasks that take one call of the model: classes, features, embeddings, boxes and CTC speech."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import torch

from onnxport._base.specs import dynamic_axes
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import BATCH, Arrays, Dim
from onnxport.plugin import Conversion, InvalidError
from onnxport_pytorch.hub.examples import SEQUENCE
from onnxport_pytorch.hub.table import MODEL
from onnxport_pytorch.hub.task_model import TaskModel, array_of
from onnxport_pytorch.reference import Repeatable


class Picked(torch.nn.Module):
    """A model with only the outputs that clients read."""

    def __init__(self, model: Any, outputs: Sequence[str]) -> None:
        super().__init__()
        self.transformer, self.outputs = model, outputs

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.transformer(**inputs)
        return {name: result[name] for name in self.outputs if result.get(name) is not None}


def export_call(task_model: TaskModel, wrapper: torch.nn.Module) -> Conversion:
    """The tracer loses most of the outputs' shapes, so they are declared from its run and from what they mean."""
    examples, seen = task_model.examples, dict[str, list[Dim]]()

    def note(_module: object, _arguments: object, outputs: dict[str, torch.Tensor]) -> None:
        if not seen and not torch.jit.is_tracing() and not torch.compiler.is_exporting():
            seen.update({name: list(tensor.shape) for name, tensor in outputs.items()})

    with wrapper.register_forward_hook(note):
        conversion = task_model.export(wrapper, examples.specs, examples.sizes)
    varying = [axis for axis in dynamic_axes(examples.specs) if axis != BATCH]
    for info in conversion.model.graph.output:
        if not (shape := seen.get(info.name)):
            continue
        shape[0] = BATCH
        if varying == [SEQUENCE] and (len(shape) == 3 or info.name.endswith("_logits")):
            shape[1] = SEQUENCE
        elif varying and len(shape) == 4:
            shape[2:] = "output_height", "output_width"
        elif varying and len(shape) == 3 and "pred_boxes" not in seen:
            shape[1] = "output_length"
        declare(info, shape)
    return conversion


def declare(info: onnx.ValueInfoProto, shape: Sequence[Dim]) -> None:
    info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shape))


class OneCall:
    def __init__(self, task_model: TaskModel, wrapper: torch.nn.Module) -> None:
        self._task_model, self._wrapper = task_model, wrapper.eval()
        self.graphs = {MODEL: self._export}

    def _export(self) -> Conversion:
        return export_call(self._task_model, self._wrapper)

    def runs(self, graphs: FolderGraphs) -> Iterator[Run]:
        for label, feed in self._task_model.examples.feeds.items():
            yield self._run(graphs, label, feed, self._reference(label, feed))
        for label, feed in self._task_model.doubtful_feeds():
            try:
                want = self._reference(label, feed)
            except InvalidError:  # the source refuses this size, so the graph need not take it
                continue
            yield self._run(graphs, label, feed, want)

    def _run(self, graphs: FolderGraphs, label: str, feed: Arrays, want: Arrays) -> Run:
        again = Repeatable(self._task_model.model, lambda: self._reference(label, feed))
        return Run(feed, graphs.run(MODEL, feed), want, [label], MODEL, again)

    def _reference(self, label: str, feed: Arrays) -> Arrays:
        with self._task_model.running(label):
            return {name: array_of(tensor) for name, tensor in self._wrapper(**self._task_model.tensors(feed)).items()}
