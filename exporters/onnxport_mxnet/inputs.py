"""What is known of a model's inputs: their shapes, their types and what they hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnxport.graph import BATCH, MAX_RANK, Dim, Value
from onnxport.plugin import Role, SourceInput
from onnxport_mxnet.nodes import MxnetNode
from onnxport_mxnet.outputs import descendants
from onnxport_mxnet.params import DTYPES
from onnxport_mxnet.symbol import Node

_KEEP_VALUES = (
    *("Reshape", "reshape", "Flatten", "flatten", "expand_dims", "squeeze", "transpose", "SwapAxis", "swapaxes"),
    *("SliceChannel", "split", "slice", "slice_axis", "Cast", "cast", "BlockGrad", "_copy", "identity"),
)
_EMBEDDINGS = ("Embedding", "_contrib_SparseEmbedding")
_TAKE_LENGTHS = ("SequenceMask", "SequenceLast", "SequenceReverse")
_SOFTMAXES = ("softmax", "log_softmax", "softmin")


def declared_shape(variable: Node) -> tuple[int, ...] | None:
    """A 0 in it is a size that the file does not know."""
    shape = variable.attributes.get("__shape__")
    if isinstance(shape, list) and 0 < len(shape) <= MAX_RANK and all(type(size) is int for size in shape):
        return tuple(max(size, 0) for size in shape)
    return None


def describe_input(
    variable: Node, nodes: Sequence[MxnetNode], stored: tuple[int, ...] | None, widen: bool
) -> SourceInput:
    number = variable.attributes.get("__dtype__")
    dtype = np.dtype(DTYPES[number]).name if type(number) is int and 0 <= number < len(DTYPES) else "float32"
    item = SourceInput(variable.name, dtype="float32" if widen and dtype == "float16" else dtype)
    shape = stored or declared_shape(variable)
    if shape and 0 not in shape:
        item.shape = shape
    elif shape and shape.count(0) == 1:  # as in a recurrent network's first state
        item.shape = item.dynamic_shape = tuple(size or BATCH for size in shape)
    item.example = next(filter(None, (_example(*use, nodes) for use in _uses(variable.name, nodes))), item.example)
    return item


def _example(node: MxnetNode, slot: int, nodes: Sequence[MxnetNode]) -> str | None:
    if node.type in _EMBEDDINGS:
        steps_first = any(other.type == "RNN" and node.outputs[0] in other.inputs for other in nodes)
        return "STEPS,batch" if steps_first else "batch,STEPS"
    if node.type == "RNN":
        return "LAYERS,batch,WIDTH" if slot else "STEPS,batch,WIDTH"
    if node.type in _TAKE_LENGTHS and slot:
        return "batch"
    return "batch,WIDTH" if node.type == "FullyConnected" else None


def find_role(
    name: str, nodes: Sequence[MxnetNode], values: Mapping[str, Value], inputs: Sequence[Value]
) -> Role | None:
    """MXNet passes indices and lengths as floats, so only their uses tell them from other numbers."""
    for node, slot in _uses(name, nodes):
        operands = [values[tensor] for tensor in node.inputs if tensor in values and values[tensor].known]
        if len(operands) != len(node.inputs):
            continue
        if node.type in _EMBEDDINGS and slot == 0:
            return _index(operands[1].shape[0])
        if node.type == "one_hot":
            return _index(node.attributes["depth"])
        if node.type == "take" and slot == 1:
            return _index(operands[0].shape[node.attributes.get("axis", 0)])
        if node.type in ("ROIPooling", "_contrib_ROIAlign") and slot == 1:
            return Role("boxes")
    return _lengths(name, nodes, values, inputs)


def _lengths(
    name: str, nodes: Sequence[MxnetNode], values: Mapping[str, Value], inputs: Sequence[Value]
) -> Role | None:
    """An input that decides an operator's lengths and not its data. MXNet reads out of bounds if one is too long."""
    made = descendants(nodes, [name])
    is_direct = {id(node) for node, _ in _uses(name, nodes)}
    for node in nodes:
        if node.type not in (*_TAKE_LENGTHS, *_SOFTMAXES) or [x in made for x in node.inputs] != [False, True]:
            continue
        data = values.get(node.inputs[0])
        if data is None or not data.known or not (id(node) in is_direct or values[name].rank == 1):
            continue
        steps = data.shape[node.attributes.get("axis", -1 if node.type in _SOFTMAXES else 0)]
        for other in inputs:
            if other.name != name and isinstance(steps, str) and steps in other.shape:
                return Role("lengths", of=other.name, axis=other.shape.index(steps))
        return Role("lengths", steps if isinstance(steps, int) else None)
    return None


def _index(limit: Dim) -> Role:
    return Role("index", limit if isinstance(limit, int) else 1)


def _uses(name: str, nodes: Sequence[MxnetNode]) -> Iterator[tuple[MxnetNode, int]]:
    """The nodes that compute with an input's values, however those were rearranged, and as which of their inputs."""
    same = {name}
    for node in nodes:
        for slot, tensor in enumerate(node.inputs):
            if tensor in same and node.type in _KEEP_VALUES:
                same.update(node.outputs)
            elif tensor in same:
                yield node, slot
