"""Changed copies of a model: for a runtime that refuses the original, or to see its inner tensors."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx.external_data_helper import load_external_data_for_model

from onnxport._base.problems import InvalidError
from onnxport._formats.onnx_file import OnnxFile
from onnxport._formats.writer import write_model
from onnxport._runtime.runtime import Runtime


def adaptations(model: onnx.ModelProto, runtime: Runtime) -> list[str]:
    """What has to change, in words, before `runtime` accepts the model. None of it changes what is computed."""
    changes = []
    if runtime.newest_ir and model.ir_version > runtime.newest_ir:
        changes.append(f"declares IR {runtime.newest_ir}")
    if runtime.weights_as_inputs and _unlisted_weights(model.graph):
        changes.append("lists its weights as inputs")
    return changes


def adapt(model: onnx.ModelProto, runtime: Runtime) -> None:
    model.ir_version = min(model.ir_version, runtime.newest_ir or model.ir_version)
    if runtime.weights_as_inputs:
        for tensor in _unlisted_weights(model.graph):
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def _unlisted_weights(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    listed = {info.name for info in graph.input}
    return [tensor for tensor in graph.initializer if tensor.name not in listed]


def write_copy(file: OnnxFile, path: Path) -> None:
    """Write `file.model` with its weights, which are taken out of it on the way."""
    initializers, weights = file.model.graph.initializer, {}
    try:
        for index in reversed(range(len(initializers))):
            if (tensor := initializers[index]).external_data:
                weights[tensor.name] = file.values_of(tensor)
                del initializers[index]
        load_external_data_for_model(file.model, str(file.folder))  # the tensors in attributes and subgraphs
    except (KeyError, ValueError, onnx.checker.ValidationError) as error:
        message = f"its weights cannot be read ({error}). Run `onnxport check` on it."
        raise InvalidError("corrupt_file", message, file=file.path) from None
    write_model(file.model, weights, path)
