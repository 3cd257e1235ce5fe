"""Tasks that take one call of the model: classes, features, embeddings, boxes and CTC speech."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import torch

from onnxport._formats.clients import MODEL
from onnxport._inputs.sizes import sizes_in
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import Arrays, Dim
from onnxport.plugin import Conversion, InvalidError
from onnxport_pytorch.hub.examples import taken_by
from onnxport_pytorch.hub.task_model import TaskModel, array_of
from onnxport_pytorch.reference import Repeatable


class Picked(torch.nn.Module):
    """A model with only the outputs that clients read."""

    def __init__(self, model: Any, outputs: Sequence[str]) -> None:
        super().__init__()
        self.transformer, self.outputs = model, outputs

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.transformer(**taken_by(self.transformer, inputs))
        return {name: result[name] for name in self.outputs if result.get(name) is not None}


class OneSide(torch.nn.Module):
    """The projected embedding of a text or of a photo, from a model that has both."""

    def __init__(self, model: Any, medium: str) -> None:
        super().__init__()
        self.transformer, self.medium = model, medium

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        result = getattr(self.transformer, f"get_{self.medium}_features")(**taken_by(self.transformer, inputs))
        return {f"{self.medium}_embeds": result if isinstance(result, torch.Tensor) else result.pooler_output}


def export_call(task_model: TaskModel, wrapper: torch.nn.Module) -> Conversion:
    """The tracer loses most of the outputs' shapes, so they are declared from runs at different sizes."""
    examples, seen = task_model.examples, list[tuple[dict[str, int], dict[str, torch.Size]]]()

    def note(_module: object, _arguments: object, inputs: dict[str, Any], outputs: dict[str, torch.Tensor]) -> None:
        if not torch.jit.is_tracing() and not torch.compiler.is_exporting() and all(map(_is_real, inputs.values())):
            sizes = sizes_in({name: array_of(tensor) for name, tensor in inputs.items()}, examples.specs)
            seen.append((sizes, {name: tensor.shape for name, tensor in outputs.items()}))

    with wrapper.register_forward_hook(note, with_kwargs=True):
        conversion = task_model.export(wrapper, examples.specs, examples.sizes)
        for label, feed in list(examples.feeds.items())[1::-1]:
            if not seen or any(len({sizes[axis] for sizes, _ in seen}) < 2 for axis in seen[0][0]):
                with task_model.running(label):
                    wrapper(**task_model.tensors(feed))
    axes = {tuple(sizes[axis] for sizes, _ in seen): axis for axis in reversed(seen[0][0])}
    for info in conversion.model.graph.output:
        dims = list(zip(*(shapes[info.name] for _, shapes in seen), strict=True))
        others = {len(dims) - 2: "output_height", len(dims) - 1: "output_width"} if "height" in seen[0][0] else {}
        names = (axes.get(dim) or others.get(n, f"output_length{n if n > 1 else ''}") for n, dim in enumerate(dims))
        declare(info, [name if len(set(dim)) > 1 else dim[0] for dim, name in zip(dims, names, strict=True)])
    return conversion


def _is_real(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor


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
