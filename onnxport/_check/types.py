"""Describing and comparing ONNX types."""

from __future__ import annotations

import onnx

from onnxport._base.specs import TensorSpec
from onnxport._formats.onnx_file import spec_of


def is_known(kind: onnx.TypeProto) -> bool:
    return bool(kind.tensor_type.elem_type) or kind.WhichOneof("value") not in (None, "tensor_type")


def described(info: onnx.ValueInfoProto) -> TensorSpec:
    """As `spec_of`, but a value that is no tensor has its kind, such as `sequence`, in place of a data type."""
    spec, kind = spec_of(info), info.type.WhichOneof("value") or "tensor_type"
    if kind != "tensor_type":
        return TensorSpec(spec.name, None, kind.removesuffix("_type"))
    return TensorSpec(spec.name, spec.shape, "string" if spec.dtype == "object" else spec.dtype)


def spec_for(name: str, kind: onnx.TypeProto) -> TensorSpec:
    return described(onnx.ValueInfoProto(name=name, type=kind))


def fixed_shape(kind: onnx.TypeProto) -> list[int | None]:
    """The sizes that are fixed. Empty if the rank is unknown."""
    return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in kind.tensor_type.shape.dim]


def conflict(declared: onnx.TypeProto, inferred: onnx.TypeProto) -> bool:
    if not (is_known(declared) and is_known(inferred)):
        return False
    first, second = declared.tensor_type, inferred.tensor_type
    if declared.WhichOneof("value") != inferred.WhichOneof("value") or first.elem_type != second.elem_type:
        return True
    if not (first.HasField("shape") and second.HasField("shape")):
        return False
    said, found = fixed_shape(declared), fixed_shape(inferred)
    return len(said) != len(found) or any(None not in (a, b) and a != b for a, b in zip(said, found, strict=True))


def more_exact(declared: onnx.TypeProto, inferred: onnx.TypeProto) -> onnx.TypeProto:
    """Choose between two compatible types. Prefer the inferred one if it has a rank: annotations go stale."""
    return inferred if inferred.tensor_type.HasField("shape") or not is_known(declared) else declared
