"""The Lambda layer."""

from __future__ import annotations

from typing import Any

from onnxport.graph import Builder, Op, Unsupported, Value
from onnxport_keras.lambdas.marshalled import NotPlain
from onnxport_keras.lambdas.reading import Result, read_function
from onnxport_keras.ops.functions import arithmetic
from onnxport_keras.ops.table import Context, node_of, ops, tensors_of, writer_of
from onnxport_keras.ops.tensors import subscript

_SIGNS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}


class NoConverter(Unsupported):
    code = "unsupported_operator"


@ops.register("Lambda")
def lambda_layer(b: Builder, op: Op) -> Value:
    """Plain arithmetic and slices, read from the bytecode. Nothing in the file is run."""
    op.ignore("function_type", "module", "output_shape", "output_shape_type", "output_shape_module")
    if op.has("mask") and "mask" not in node_of(op).keywords:
        raise NoConverter("it makes a mask of its own")
    return apply_function(b, op, "function")


def apply_function(b: Builder, op: Op, key: str) -> Value:
    values, given = tensors_of(op, 1, 2**16), op.raw("arguments", {})
    is_list = len(values) > 1 or (writer_of(op).generation == "keras3" and isinstance(node_of(op).arguments[0], list))
    try:
        program = read_function(op.raw(key), given if isinstance(given, dict) else {}, len(values) if is_list else None)
    except NotPlain as reason:
        name = node_of(op).layer.name
        raise NoConverter(f"the function of {name!r} is not plain arithmetic: {reason}") from None

    def operand(item: Any) -> Any:
        return values[item.number] if isinstance(item, Result) else item

    for sign, x, y in program.steps:
        values.append(
            subscript(b, operand(x), y) if sign == "[]" else arithmetic(b, _SIGNS[sign], operand(x), operand(y))
        )
    op.context(Context).programs[node_of(op).layer] = program, values[program.result.number]
    return values[program.result.number]
