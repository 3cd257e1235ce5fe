"""Choosing a net's outputs, and dropping the heads that only training needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxport.graph import SourceNode, listing, require_outputs
from onnxport.plugin import InvalidError, Job
from onnxport_caffe2.reader import Net

_LOSSES = {
    *("Accuracy", "MultiClassAccuracy", "AveragedLoss", "CrossEntropy", "LabelCrossEntropy", "Perplexity"),
    *("SigmoidCrossEntropyWithLogits", "WeightedSigmoidCrossEntropyWithLogits", "MarginRankingCriterion"),
}
_ONE_RESULT = {
    *("Concat", "DepthConcat", "Reshape", "Dropout", "LRN", "SpatialBN", "InstanceNorm", "LayerNorm", "GroupNorm"),
    *("RoIPool", "Int8Concat", "Int8Reshape"),
}
"""Their further outputs, such as Dropout's mask, serve the backward pass."""
_KEEP_VALUES = {"Reshape", "Flatten", "Squeeze", "ExpandDims", "Cast", "Copy", "Alias", "StopGradient"}


def without_losses(net: Net) -> tuple[list[SourceNode], set[str]]:
    """The nodes, each in its place but with nothing of a loss left to write; and the blobs that this takes away."""
    nodes, lost = [], set[str]()
    for node in net.nodes:
        if node.type in _LOSSES or lost.intersection(node.inputs):
            lost.update(node.outputs)
            node = replace(node, inputs=(), outputs=())
        elif node.type == "SoftmaxWithLoss":
            lost.update(node.outputs[1:])
            axis = {key: value for key, value in node.attributes.items() if key == "axis"}
            node = replace(node, type="Softmax", inputs=node.inputs[:1], outputs=node.outputs[:1], attributes=axis)
        lost.difference_update(node.outputs)
        nodes.append(node)
    return nodes, lost


def choose_outputs(net: Net, nodes: Sequence[SourceNode], lost: set[str], job: Job) -> list[str]:
    """Those that the user names; or else those that the net declares; or else the results that nothing reads."""
    writers = {name: (node, index) for node in nodes for index, name in enumerate(node.outputs) if name}
    if job.outputs:
        require_outputs(job.outputs, writers, net.path)
        return list(job.outputs)
    if lost:
        job.warn("heads_dropped", f"left out the loss and metric heads: {listing(sorted(lost))}.")
    side = {name for name, (node, index) in writers.items() if index and node.type in _ONE_RESULT}
    skipped = lost | side | (set(net.inputs) - writers.keys()) | {""}
    outputs = [name for name in dict.fromkeys(net.outputs) if name not in skipped]
    if not outputs:
        outputs = [name for name in _unread(nodes) if name not in skipped]
        if not outputs:
            message = "the net computes nothing but losses. Pass the net that was saved for prediction."
            raise InvalidError("no_outputs", message, file=net.path)
        message = f"the net declares no usable output, so its last results were taken: {listing(outputs)}."
        job.warn("outputs_inferred", f"{message} Choose others with --output.")
    return outputs


def changed_blobs(nodes: Sequence[SourceNode]) -> set[str]:
    """Those that the net writes, unless it only reshapes them in place or keeps them for training."""
    return {
        name
        for node in nodes
        for name in node.outputs[: 1 if node.type in _ONE_RESULT else None]
        if node.type not in _KEEP_VALUES or name not in node.inputs[:1]
    }


def _unread(nodes: Sequence[SourceNode]) -> list[str]:
    unread: dict[str, None] = {}
    for node in nodes:
        for name in node.inputs if node.outputs else ():
            unread.pop(name, None)
        if node.inputs:
            unread |= dict.fromkeys(node.outputs)
    return list(unread)
