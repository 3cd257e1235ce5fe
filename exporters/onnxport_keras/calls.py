"""Reading `inbound_nodes` in each form that Keras has written, and the Python values within an architecture."""

from __future__ import annotations

import base64
from collections.abc import Collection
from typing import Any

import numpy as np

from onnxport_keras.layers import Call, Ref


class Malformed(Exception):
    """The architecture is not as Keras writes it. The message says how."""


def decoded(item: Any, layers: Collection[str] = ()) -> Any:
    """Tuples become lists, and a tensor of one of these `layers` becomes a `Ref`."""
    match item:
        case [str(name), int(call), int(output), *rest] if name in layers and len(rest) < 2:
            return Ref(name, call, output)
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return decoded(value)
        case list():
            return [decoded(part, layers) for part in item]
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}} if layers:
            return _required_ref(decoded(history, layers))
        case {"class_name": "__tuple__" | "TensorShape" | "__tensor_shape__"}:
            return decoded(item.get("items", item.get("config")), layers)
        case {"type": "ndarray", "value": value}:
            return value
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case {"class_name": "__slice__", "config": dict(bounds)}:
            return decoded(bounds, layers)
        case {"class_name": "__tensor__" | "__numpy__", "config": {"value": value, "dtype": str(dtype)}}:
            return _array(value, dtype)
        case {"start": start, "stop": stop, "step": step}:
            return slice(*(decoded(bound, layers) for bound in (start, stop, step)))
        case dict():
            return {key: decoded(part, layers) for key, part in item.items()}
    return item


def read_call(node: Any, layers: Collection[str]) -> Call:
    match node:
        case {"args": list(arguments), "kwargs": dict(keywords)}:
            return Call(decoded(arguments, layers), {key: decoded(value, layers) for key, value in keywords.items()})
        case list() | dict():
            first = decoded(node, layers)
            keywords = {key: decoded(value, layers) for key, value in _keywords(node).items()}
            return Call([first], keywords)
    raise Malformed(f"{node!r:.60} is not a call of a layer")


def _keywords(node: Any) -> dict[str, Any]:
    """Keras 2 repeats them after each tensor of the first argument."""
    match node:
        case [str(), int(), _, dict(keywords)]:
            return keywords
        case [list() | dict() as first, *_]:
            return _keywords(first)
        case dict():
            return _keywords(list(node.values()))
    return {}


def read_node_def(node: Any, constants: Any, tensors: list[Ref]) -> Call:
    """A TensorFlowOpLayer's operands, with its attributes as keywords. Those that only name types are left out."""
    operands: list[Any] = list(tensors)
    if not isinstance(constants, dict) or not all(key.isdecimal() and len(key) < 6 for key in constants):
        raise Malformed("a TensorFlowOpLayer has no valid constants")
    for index in sorted(constants, key=int):
        operands.insert(int(index), decoded(constants[index]))
    match node.get("op"):
        case "ConcatV2":
            operands = [operands[:-1], *operands[-1:]]
        case "Pack" | "AddN":
            operands = [operands]
        case "Split":
            operands = [*operands[1:], None, *operands[:1]]
    attributes = node.get("attr", {})
    if not isinstance(attributes, dict):
        raise Malformed("a TensorFlowOpLayer has no valid attributes")
    kept = (key for key in attributes if not key.startswith(("T", "_")) and key not in ("N", "Index", "SrcT"))
    return Call(operands, {key: _attribute(attributes[key]) for key in kept})


def _attribute(value: Any) -> Any:
    try:
        match value:
            case {"i": number}:
                return int(number)
            case {"s": str(text)}:
                return base64.b64decode(text).decode()
            case {"type": str(name)}:
                name = name.removeprefix("DT_").lower()
                return {"float": "float32", "double": "float64", "half": "float16"}.get(name, name)
            case {"list": dict(lists)}:
                return [int(number) for number in lists.get("i", [])]
            case {"b": plain} | {"f": plain}:
                return plain
    except (TypeError, ValueError, OverflowError):
        raise Malformed(f"{value!r:.60} is not an attribute of a TensorFlow operator") from None
    return value


def _array(value: Any, dtype: str) -> Any:
    try:
        return np.array(value, np.float32 if "float" in dtype else np.bool_ if dtype == "bool" else np.int64)
    except (TypeError, ValueError, OverflowError):
        raise Malformed(f"{value!r:.60} is not an array of {dtype:.20}") from None


def _required_ref(item: Any) -> Ref:
    if not isinstance(item, Ref):
        raise Malformed(f"a layer reads {item!r:.60}, which is not a tensor of the model")
    return item


def function_name(saved: Any) -> str | None:
    """Of an activation that is saved as a function. One from the user's own module keeps that module's name."""
    match saved:
        case str(name):
            return name.removesuffix("_v2")
        case {"class_name": "function", "config": str(name)}:
            is_own = str(saved.get("module")).startswith(("keras", "tf_keras", "tensorflow")) or name.endswith("_v2")
            return name.removesuffix("_v2") if is_own else f"Custom>{name.rpartition('>')[2]}"
    return None
