"""`--portable`: rewriting an opset-9 model into what the runtimes of 2018 read correctly."""

from __future__ import annotations

import onnx

from onnxport._contract import Conversion, Job

PORTABLE_OPSET = 9


def make_portable(conversion: Conversion, job: Job) -> None:
    """Rewrite `conversion.model` and `conversion.weights` in place. IR 3 wants every weight listed as an input."""
    graph = conversion.model.graph
    conversion.model.ir_version = 3
    listed = {info.name for info in graph.input}
    weights = [(tensor.name, tensor.data_type, list(tensor.dims)) for tensor in graph.initializer]
    for name, array in conversion.weights.items():
        weights.append((name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), list(array.shape)))
    graph.input.extend(onnx.helper.make_tensor_value_info(*weight) for weight in weights if weight[0] not in listed)
