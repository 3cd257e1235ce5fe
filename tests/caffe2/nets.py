"""Writing Caffe2 nets with no Caffe2 at hand."""

from dataclasses import dataclass, field

import numpy as np

from onnxport._formats.wire import encode_varint, field_header

FILLS = {
    "float32": "GivenTensorFill",
    "float64": "GivenTensorDoubleFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "bool": "GivenTensorBoolFill",
}


@dataclass
class Operator:
    type: str
    inputs: list
    outputs: list
    arguments: dict = field(default_factory=dict)
    engine: str = ""


def op(kind, inputs="x", outputs="y", *, engine="", **arguments):
    """Blob names are separated by spaces. An argument that is a tuple of operators is a net."""
    return Operator(kind, inputs.split(), outputs.split(), arguments, engine)


def fill(name, array):
    array = np.asarray(array)
    return op(FILLS[array.dtype.name], "", name, shape=list(array.shape), values=array.ravel())


def _bytes(number, payload):
    payload = payload.encode() if isinstance(payload, str) else payload
    return field_header(number, len(payload)) + payload


def _floats(number, values):
    """Each float has its own tag, as proto2 writes them."""
    records = np.empty(len(values), [("tag", "u1"), ("value", "<f4")])
    records["tag"], records["value"] = number << 3 | 5, values
    return records.tobytes()


def _integers(number, values):
    return b"".join(bytes([number << 3]) + encode_varint(int(value)) for value in values)


def _argument(value):
    if isinstance(value, tuple):
        return _bytes(8, encode(value))
    if isinstance(value, str | bytes):
        return _bytes(4, value)
    if np.ndim(value) == 0:
        return _floats(2, [value]) if isinstance(value, float) else _integers(3, [value])
    if len(value) and isinstance(value[0], bytes):
        return b"".join(_bytes(7, item) for item in value)
    return _floats(5, value) if np.asarray(value).dtype.kind == "f" else _integers(6, value)


def _operator(node):
    parts = [_bytes(1, name) for name in node.inputs] + [_bytes(2, name) for name in node.outputs]
    parts.append(_bytes(4, node.type))
    parts += [_bytes(5, _bytes(1, key) + _argument(value)) for key, value in node.arguments.items()]
    return b"".join([*parts, _bytes(7, node.engine)] if node.engine else parts)


def encode(nodes, inputs=(), outputs=(), name=""):
    """A binary NetDef."""
    parts = [_bytes(1, name), *(_bytes(2, _operator(node)) for node in nodes)]
    return b"".join(parts + [_bytes(7, name) for name in inputs] + [_bytes(8, name) for name in outputs])
