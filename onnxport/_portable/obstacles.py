"""What a rewritten graph still holds that some runtime of 2018 refuses or misreads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxport._base.problems import Problem, counted
from onnxport._portable.arithmetic import REDUCTIONS
from onnxport._portable.call import Call, attribute_values
from onnxport._portable.layout import TO_THE_END
from onnxport.graph._values import Body, Node, Unsupported, Value

Obstacle = tuple[str, str, str]
"""The operator, the node and the reason."""

MISSING = "some lack or misread the operator"
_READ_BY_ALL = {
    *("Abs", "Acos", "Add", "And", "ArgMax", "ArgMin", "Asin", "Atan", "AveragePool", "BatchNormalization", "Cast"),
    *("Ceil", "Clip", "Concat", "Conv", "ConvTranspose", "Cos", "Div", "Elu", "Equal", "Exp", "Flatten", "Floor"),
    *("Gather", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "Greater", "HardSigmoid", "Identity", "LRN"),
    *("LeakyRelu", "Less", "Log", "LogSoftmax", "MatMul", "Max", "MaxPool", "Mean", "Min", "Mul", "Neg", "Not", "Or"),
    *("Pad", "Pow", "Reciprocal", "Relu", "Reshape", "Selu", "Sigmoid", "Sin", "Slice", "Softmax", "Softplus"),
    *("Softsign", "Sqrt", "Sub", "Sum", "Tan", "Tanh", "Transpose", "Unsqueeze", "Xor"),
    *REDUCTIONS,
}


def obstacles(graph: Body, node_names: Sequence[str]) -> Iterator[Obstacle]:
    for node, name in zip(graph.nodes, node_names, strict=True):
        try:
            reason = _reason(node, graph.inputs)
        except Unsupported:
            continue  # its shapes are unknown, behind a node that is reported itself
        if reason:
            yield node.op_type, name, reason


def warnings_for(found: Iterable[Obstacle]) -> list[Problem]:
    groups: dict[tuple[str, str], list[str]] = {}
    for op_type, name, reason in found:
        groups.setdefault((op_type, reason), []).append(name)
    return [
        Problem(
            "not_portable",
            f"{op_type} ({counted(len(names), 'node')}, first {names[0]!r}) is not portable to every old runtime:"
            f" {reason}. See which ones take the model with `onnxport compare`.",
            op=op_type,
            count=len(names),
            where=names[0],
        )
        for (op_type, reason), names in groups.items()
    ]


def _reason(node: Node, model_inputs: Sequence[Value]) -> str | None:
    if node.op_type not in _READ_BY_ALL:
        return MISSING
    call = Call(node.op_type, node.inputs, attribute_values(node.attributes), len(node.outputs))
    x, y = call.x, node.outputs[0]
    if x in model_inputs and x.dtype in (np.float16, np.float64):
        return f"it computes in {x.dtype}"
    match node.op_type:
        case "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool":
            return _window_reason(call)
        case "Reshape" if not call.inputs[1].is_constant:
            return "its shape is computed at run time, which fixed sizes in --input would avoid"
        case "Reshape" | "Flatten" if x.rank and isinstance(x.shape[0], str) and x.shape[:1] != y.shape[:1]:
            return "it merges or splits the dynamic batch, which a fixed one in --input would avoid"
        case "Slice" if 0 < call.get("ends")[0] < TO_THE_END:
            return "it cuts a dynamic axis, which fixed sizes in --input would avoid"
        case "Slice" if call.get("axes", [0])[0] >= model_inputs[0].rank:
            return "it cuts an axis that the model's input does not have"
        case "Gather" if call.get("axis", 0) > 1 or call.inputs[1].rank == 0:
            return "it takes a scalar index, or works along a late axis"
        case "MatMul" if x.rank != call.inputs[1].rank or x.rank < 2:
            return "it broadcasts"
        case "Cast" if x.dtype.kind == "f" and y.dtype.kind != "f":
            return "it has to round, and some keep integers as floats"
        case "Pad" if x.rank != 4 or any(call.get("pads")[::4]):
            return "it pads other than images"
    return None


def _window_reason(call: Call) -> str | None:
    if call.output_count > 1:
        return "it gives indices"
    if max(call.get("dilations", [1])) > 1:
        return "it is dilated"
    if any(isinstance(size, str) for size in call.x.shape[2:]):
        return "it slides over a dynamic axis, which fixed sizes in --input would avoid"
    if call.op_type == "ConvTranspose" and (call.x.rank != 4 or call.get("output_shape") or call.get("auto_pad")):
        return "it is not 2-D with explicit pads"
    if call.op_type.startswith("Conv") and not call.inputs[1].is_constant:
        return "its weights are computed"
    if call.op_type == "ConvTranspose" and call.get("group", 1) > 1:
        return "it has groups, and is too large to be made dense"
    if call.op_type == "AveragePool" and any(call.get("pads", [])) and not call.get("count_include_pad"):
        return "it leaves its padding uncounted"
    return None
