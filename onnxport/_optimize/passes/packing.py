"""Carrying through onnx_ir what it would drop or refuse: sparse tensors, maps and training graphs.

Such a field is serialised into the `metadata_props` of the message that has it, and put back afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import AttributeProto

from onnxport._formats.onnx_file import graphs

_KEY = "onnxport.packed"
_Part = onnx.ModelProto | onnx.GraphProto | onnx.NodeProto | onnx.ValueInfoProto


def pack(model: onnx.ModelProto) -> bool:
    """Returns whether there was anything to pack."""
    found = [(part, field) for part in _parts(model) if (field := _unsupported_field(part))]
    for part, field in found:
        alone = type(part)(**{field: getattr(part, field)})
        part.metadata_props.add(key=_KEY, value=alone.SerializeToString().hex())
        part.ClearField(field)
    return bool(found)


def unpack(model: onnx.ModelProto) -> None:
    for part in _parts(model):
        keys = [entry.key for entry in part.metadata_props]
        if _KEY in keys:
            part.MergeFromString(bytes.fromhex(part.metadata_props.pop(keys.index(_KEY)).value))


def _parts(model: onnx.ModelProto) -> Iterator[_Part]:
    yield model
    for function in model.functions:
        yield from function.node
        yield from function.value_info
    for graph in graphs(model.graph):
        yield graph
        yield from graph.node
        yield from (*graph.input, *graph.output, *graph.value_info)


def _unsupported_field(part: _Part) -> str | None:
    match part:
        case onnx.NodeProto() if any(item.type == AttributeProto.SPARSE_TENSOR for item in part.attribute):
            return "attribute"
        case onnx.ValueInfoProto() if not part.type.HasField("tensor_type") and "map_type" in str(part.type):
            return "type"
        case onnx.GraphProto() if part.sparse_initializer:
            return "sparse_initializer"
        case onnx.ModelProto() if part.training_info:
            return "training_info"
    return None
