"""What each runtime is known to compute wrongly, without an error."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

_POOLS = ("MaxPool", "AveragePool")
_SOFTMAXES = ("Softmax", "LogSoftmax")
_SOFTMAX_ALONG_ONE_AXIS = 13
"""Before this opset, Softmax flattens its input from `axis` on."""
_PORTABLE = "Export with --portable."


def _is_set(node: onnx.NodeProto, name: str) -> bool:
    """Whether an attribute is there, and is not all zeros."""
    return any(attribute.i or any(attribute.ints) for attribute in node.attribute if attribute.name == name)


def _ignored_ceil_mode(title: str, node: onnx.NodeProto) -> str | None:
    if node.op_type in _POOLS and _is_set(node, "ceil_mode"):
        return f"{title} ignores ceil_mode, and rounds the output size down. {_PORTABLE}"
    return None


def _flattened_softmax(title: str, node: onnx.NodeProto, opset: int) -> str | None:
    if node.op_type in _SOFTMAXES and opset >= _SOFTMAX_ALONG_ONE_AXIS:
        return f"{title} flattens the input from `axis` on, as ONNX did before opset 13. {_PORTABLE}"
    return None


def in_mxnet(node: onnx.NodeProto, opset: int) -> str | None:
    if cause := _ignored_ceil_mode("MXNet", node):
        return cause
    if node.op_type == "AveragePool" and _is_set(node, "pads") and not _is_set(node, "count_include_pad"):
        return f"MXNet counts the padding in each average, even with count_include_pad=0. {_PORTABLE}"
    if node.op_type == "ConvTranspose" and _is_set(node, "pads"):
        return f"MXNet adds the pads to the input, when they should be cut from the output. {_PORTABLE}"
    if node.op_type in _SOFTMAXES and opset < _SOFTMAX_ALONG_ONE_AXIS:
        return f"MXNet works along `axis` alone, but before opset 13 ONNX flattens the input from there on. {_PORTABLE}"
    return None


def in_caffe2(node: onnx.NodeProto, opset: int) -> str | None:
    return _ignored_ceil_mode("Caffe2", node) or _flattened_softmax("Caffe2", node, opset)


def in_cntk(node: onnx.NodeProto, opset: int) -> str | None:
    if node.op_type in ("LSTM", "GRU", "RNN"):
        return "CNTK mixes up the sequence and batch axes of recurrent operators. Use another runtime."
    return _flattened_softmax("CNTK", node, opset)
