"""The changes between two versions of an operator that their schemas show: attributes, inputs and types."""

from __future__ import annotations

import onnx_ir as ir
from onnx.defs import OpSchema

from onnxport._base.specs import Array
from onnxport._opsets.step import NoOlderForm, Step, constant

_OLDER_NAMES = {"constant_value": "value", "K": "k"}
"""Inputs whose name was another when they were attributes."""
_IDLE = ("saturate", "round_mode", "seed")
"""Attributes that matter only for a type or an input that the older form lacks, which is refused by itself."""
_NEW_VALUES = {(18, "reduction"): ("max", "min"), (19, "mode"): ("wrap",)}
_NEW_VALUES |= {(19, "coordinate_transformation_mode"): ("half_pixel_symmetric",)}
_NEGATIVE_AXES = 11


def fit(step: Step, new: OpSchema, old: OpSchema) -> None:
    _fit_attributes(step, new, old)
    _fit_inputs(step, new, old)
    if step.version == _NEGATIVE_AXES:
        _count_axes_from_start(step)
    if any(value.uses() or value.is_graph_output() for value in step.node.outputs[old.max_output :]):
        raise NoOlderForm(f"lacks its output {new.outputs[old.max_output].name}")
    step.node.resize_outputs(min(len(step.node.outputs), old.max_output))
    if dtype := refused_type(step.node, old):
        raise NoOlderForm(f"does not have it for {dtype.name.lower()}")


def refused_type(node: ir.Node, schema: OpSchema) -> ir.DataType | None:
    for formals, values in (schema.inputs, node.inputs), (schema.outputs, node.outputs):
        for formal, value in zip(formals, values, strict=False):
            is_tensor = value is not None and isinstance(value.type, ir.TensorType)
            if is_tensor and value and value.dtype and f"tensor({value.dtype.name.lower()})" not in formal.types:
                return value.dtype
    return None


def _fit_attributes(step: Step, new: OpSchema, old: OpSchema) -> None:
    for name in list(step.node.attributes):
        value = step.attribute(name)
        if isinstance(value, str) and value in _NEW_VALUES.get((step.version, name), ()):
            raise NoOlderForm(f"lacks its {name} {value}")
        if name in old.attributes:
            continue
        step.drop(name)
        if name in _IDLE or (name == "dilations" and set(value) == {1}):
            continue
        usual = new.attributes[name].default_value if name in new.attributes else None
        if not (usual and usual.type) or value != ir.serde.deserialize_attribute(usual).value:
            raise NoOlderForm(f"lacks its attribute {name}")


def _fit_inputs(step: Step, new: OpSchema, old: OpSchema) -> None:
    """Many inputs were once attributes of the same name."""
    node = step.node
    for formal, given in list(zip(new.inputs, node.inputs, strict=False))[old.max_input :]:
        key, value = _OLDER_NAMES.get(formal.name, formal.name), constant(given)
        if given and value is None:
            raise NoOlderForm(f"cannot take {formal.name} from a computed tensor")
        if value is None or (formal.name == "steps" and (value == 1).all()) or (key == "axes" and not value.size):
            continue
        if key not in old.attributes:
            raise NoOlderForm(f"lacks its input {formal.name}")
        node.attributes.add(_as_attribute(key, value, old.attributes[key].type))
    node.resize_inputs(min(len(node.inputs), old.max_input))


def _count_axes_from_start(step: Step) -> None:
    if (axis := step.attribute("axis", 0)) < 0 and step.node.op_type != "OneHot":
        step.set("axis", axis + step.rank())
    if min(axes := step.attribute("axes", ()), default=0) < 0:
        rank = step.rank() + len(axes) * (step.node.op_type == "Unsqueeze")
        step.set("axes", [axis % rank for axis in axes])


def _as_attribute(name: str, value: Array, kind: OpSchema.AttrType) -> ir.Attr:
    if kind == OpSchema.AttrType.INTS:
        return ir.AttrInt64s(name, value.reshape(-1).tolist())
    if kind == OpSchema.AttrType.FLOAT:
        return ir.AttrFloat32(name, float(value.item()))
    return ir.AttrInt64(name, int(value.item()))
