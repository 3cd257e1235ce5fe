"""One pass over the nodes. A user's converter is given a layer in a simpler form than ours are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxport.graph import Value, Walker
from onnxport_keras.layers import found_in
from onnxport_keras.nodes import UNFOLD, KerasNode, Slot
from onnxport_keras.ops import ops
from onnxport_keras.ops.table import Context

_FUNCTION_SETTINGS = ("function", "function_type", "module", "output_shape", "output_shape_type", "output_shape_module")


def users_name(node: KerasNode, context: Context) -> str | None:
    """The name under which the user's converters have the layer: its own, or else its class's."""
    saved = node.layer.entry.get("class_name") if node.type not in ("InputLayer", UNFOLD) else None
    names = (node.layer.name, node.type, f"Custom>{saved}", str(saved).rpartition(">")[2]) if saved else ()
    return next((name for name in names if name in context.users.converters), None)


def convert(walker: Walker, node: KerasNode, position: int, context: Context) -> None:
    if name := users_name(node, context):
        _convert_by_user(walker, replace(node, aliases=[name]), position, context)
    elif node.layer.is_custom and node.type in ops.converters:
        walker.convert(replace(node, type=f"Custom>{node.type}"), position, context)
    else:
        walker.convert(node, position, context)


def _convert_by_user(walker: Walker, node: KerasNode, position: int, context: Context) -> None:
    """The weights follow the inputs. A mask is an attribute, so that it cannot be overlooked, and a further result."""
    weights = [array for layer in node.layer.with_inner() for array in layer.arrays or ()]
    names = [f"{node.name}/weight{index}" for index in range(len(weights))]
    walker.values |= {name: walker.b.const(array, name=name) for name, array in zip(names, weights, strict=True)}
    masks = {slot.index for slot in found_in(node.keywords.get("mask"), Slot)}
    tensors = [name for index, name in enumerate(node.inputs) if index not in masks]
    dropped = _FUNCTION_SETTINGS if node.type == "Lambda" else ()
    settings = {k: v for k, v in node.attributes.items() if k not in dropped and not found_in(v, Slot)}
    if node.type == "Lambda" and isinstance(arguments := settings.pop("arguments", {}), dict):
        settings |= arguments
    mask: Value | None = (
        walker.values[node.inputs[min(masks)]] if masks else context.masks.get(tensors[0] if tensors else "")
    )
    settings |= {} if mask is None or node.type == "Lambda" else {"input_mask": mask}
    settings |= {key: walker.b.const(array, name=f"{node.name}/{key}") for key, array in node.layer.sublayers.items()}
    extra = f"{node.name}/mask"
    given = replace(node, inputs=[*tensors, *names], outputs=[*node.outputs, extra], attributes=settings)
    walker.convert(given, position, context)
    if walker.values[extra].known and walker.values[extra].dtype == np.bool_:
        context.masks.set(node.outputs[0], walker.values[extra])
