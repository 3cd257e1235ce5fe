"""Which layers belong to the model proper, and which of their blobs are its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxport._formats.textproto import Message
from onnxport._graph.ops import SourceNode
from onnxport._problems import listing
from onnxport.plugin import Job

_METRICS = ("DetectionEvaluate", "HDF5Output")
_LEARNED = ("Convolution", "Deconvolution", "InnerProduct", "Embed", "LSTM", "RNN")


def is_head(layer: SourceNode) -> bool:
    """Whether the layer scores a prediction. Forks name their losses as Caffe does."""
    if layer.type == "Python":
        return "loss_weight" in layer.extra
    return layer.type.lower().endswith(("loss", "accuracy")) or layer.type in _METRICS


def drop_heads(layers: Sequence[SourceNode], job: Job) -> tuple[list[SourceNode], list[str]]:
    """The layers without losses and metrics, and the blobs that none of them reads, which are the outputs."""
    kept, heads = [], []
    scores: set[str] = set()
    learned: set[str] = set()
    unread: dict[str, None] = {}
    silenced: list[str] = []
    for layer in layers:
        if layer.type == "SoftmaxWithLoss" and len(layer.outputs) == 2:  # the second top holds probabilities
            heads.append(layer)
            scores.add(layer.outputs[0])
            layer = _as_softmax(layer)
        if is_head(layer) or (layer.type != "Silence" and scores.intersection(layer.inputs)):
            heads.append(layer)
            scores.update(layer.outputs)
            consumed = [name for name in layer.inputs[1:] if name not in learned]  # prepared labels
        else:
            kept.append(layer)
            consumed = list(layer.inputs)
            silenced += [name for name in consumed if layer.type == "Silence" and name in unread]
            if layer.type in _LEARNED or learned.intersection(consumed):
                learned.update(layer.outputs)
        for name in consumed:
            unread.pop(name, None)
        if kept and kept[-1] is layer:
            unread |= dict.fromkeys(layer.outputs)
    if heads and not job.outputs:
        _note_heads(heads, job)
    return kept, list(unread) or list(dict.fromkeys(silenced))


def _as_softmax(loss: SourceNode) -> SourceNode:
    block = Message(loss.extra.file, loss.extra.line)
    block.fields = {name: values for name, values in loss.extra.fields.items() if name in ("name", "softmax_param")}
    block.fields |= {"type": [b"Softmax"], "bottom": [name.encode() for name in loss.inputs[:1]]}
    block.fields["top"] = [loss.outputs[1].encode()]
    return replace(loss, type="Softmax", inputs=loss.inputs[:1], outputs=loss.outputs[1:], extra=block)


def _note_heads(heads: Sequence[SourceNode], job: Job) -> None:
    message = f"the loss and metric layers were dropped, with their labels: {listing(head.name for head in heads)}."
    logits = [
        head.inputs[0] for head in heads if head.type == "SoftmaxWithLoss" and len(head.outputs) < 2 and head.inputs
    ]
    if logits:
        message += f" {listing(dict.fromkeys(logits))} holds scores, not probabilities: those need a Softmax layer."
    job.warn("heads_dropped", message)
