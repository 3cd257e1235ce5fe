"""Keeping a model's large weights outside its protobuf message, so that the model may be of any size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxport._base.problems import InvalidError
from onnxport._base.specs import DTYPES, Array, Arrays
from onnxport._formats.onnx_file import LARGE, OnnxFile, stored_size, tensors_in


def map_weights(file: OnnxFile) -> tuple[onnx.ModelProto, Arrays]:
    """A copy of the model without the weights that are on disk, and those weights as views of the mapped files."""
    model, weights = onnx.ModelProto(), {}
    model.CopyFrom(file.model)
    contents = functools.cache(lambda path: np.asarray(np.memmap(path, np.uint8, "r")))
    try:
        for tensor in model.graph.initializer:
            if tensor.data_location == tensor.EXTERNAL and _is_plain(tensor):
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                weights[tensor.name] = _bytes_of(tensor, file, contents).view(dtype).reshape(tuple(tensor.dims))
        replace_all(model.graph.initializer, [t for t in model.graph.initializer if t.name not in weights])
        for tensor in (tensor for tensor in tensors_in(model) if tensor.data_location == tensor.EXTERNAL):
            tensor.raw_data = _bytes_of(tensor, file, contents).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    except (OSError, ValueError, KeyError) as error:
        message = f"its weights cannot be read ({error})."
        advice = "Keep the model's data file beside it, and run `onnxport check` on it."
        raise InvalidError("bad_weights", message, advice=advice, file=file.path) from None
    return model, weights


def take_weights(graph: onnx.GraphProto) -> Arrays:
    """Turn the graph's Constant nodes into initializers. Then remove the large initializers, and return them."""
    outputs = {info.name for info in graph.output}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output.pop()
    replace_all(graph.node, [node for node in graph.node if node.output])
    weights = {t.name: numpy_helper.to_array(t) for t in graph.initializer if _is_plain(t) and stored_size(t) >= LARGE}
    replace_all(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in weights])
    return weights


def as_inputs(weights: Arrays) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in weights.items()
    ]


def replace_all(field: object, items: Iterable[object]) -> None:
    """Replace the contents of a repeated protobuf field, perhaps by some of its own items."""
    kept = list(items)
    del field[:]  # type: ignore[attr-defined]
    field.extend(kept)  # type: ignore[attr-defined]


def _is_plain(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_type) and helper.tensor_dtype_to_np_dtype(tensor.data_type).name in DTYPES


def _bytes_of(tensor: onnx.TensorProto, file: OnnxFile, contents: Callable[[Path], Array]) -> Array:
    """onnx's own reader is not used, since it refuses a file with a second hard link, as a DVC cache has."""
    entry = {item.key: item.value for item in tensor.external_data}
    if tensor.name in file.embedded:
        return np.frombuffer(file.embedded[tensor.name], np.uint8)
    return contents(file.folder / entry["location"])[int(entry.get("offset", 0)) :][: stored_size(tensor)]
