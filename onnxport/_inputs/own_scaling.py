"""Which pixels a graph wants, if its first nodes normalise them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from onnxport._base.specs import Array
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs

_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_KEEP_VALUES = ("Cast", "Identity", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Resize")
_MAY_SWAP_CHANNELS = ("Gather", "Slice")
_IMAGENET_MEAN = np.array([123.4, 116.6, 103.7])
"""In RGB. The means that are in use lie within 3 of it."""


def own_readings(file: OnnxFile, options: Mapping[str, Any]) -> list[dict[str, str]]:
    """The options for photos that suit the graph's own normalisation: two sets if the order of channels is open.

    There are none if the graph does not normalise, or if the user or the metadata says how to scale pixels.
    """
    metadata = read_metadata(file.model)
    is_told = any(options.get(key) is not None for key in ("preprocess", "scale", "mean", "std"))
    images = [spec for spec in input_specs(file.model) if len(spec.shape or ()) >= 3 and "float" in str(spec.dtype)]
    if is_told or metadata.preprocessing or metadata.mean_image or len(images) != 1:
        return []
    factor, centre, keeps_order = _first_steps(file, str(images[0].name))
    if ((centre >= 64) & (centre <= 192)).all() or (not centre.any() and np.allclose(factor, 1 / 255, rtol=0.01)):
        scale = "1"
    elif ((centre >= 0.25) & (centre <= 0.75) & (factor >= 1)).all():
        scale, centre = "1/255", centre * 255
    else:
        return []
    orders = {"RGB": _IMAGENET_MEAN, "BGR": _IMAGENET_MEAN[::-1]}
    known = [name for name, mean in orders.items() if keeps_order and np.abs(centre - mean).max() < 3]
    if options.get("channels") or 3 not in (images[0].shape or ())[1:]:
        return [{"scale": scale}]
    return [{"scale": scale, "channels": name} for name in known or orders]


def with_own_scaling(file: OnnxFile, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, and what the graph shows beyond doubt."""
    readings = own_readings(file, options)
    return {**options, **(readings[0] if len(readings) == 1 else {})}


def _first_steps(file: OnnxFile, name: str) -> tuple[Array, Array, bool]:
    """The graph begins with `(pixel - centre) * factor`. Also whether the channels surely keep their order."""
    graph, readers = file.model.graph, defaultdict(list)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[:1] and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        for source in node.input if node.op_type != "Shape" else ():
            readers[source].append(node)

    def numbers(tensor: onnx.TensorProto | None) -> Array | None:
        is_small = tensor is not None and np.prod(tensor.dims) in (1, 3) and tensor.data_type != tensor.STRING
        return file.values_of(tensor).astype(float).ravel() if tensor is not None and is_small else None

    factor, shift, keeps_order = np.ones(1), np.zeros(1), True
    with np.errstate(all="ignore"):
        while len(found := readers.pop(name, [])) == 1 and (node := found[0]).output:
            others = [numbers(constants.get(source)) for source in node.input if source != name]
            is_first = node.input[0] == name
            if node.op_type == "BatchNormalization" and len(others) == 4 and others[2] is not None:
                centre = (others[2] - shift) / factor
                return factor, centre if centre.min() > 1 else -shift / factor, keeps_order
            if node.op_type in _ARITHMETIC and others and (x := others[0]) is not None:
                if not is_first and node.op_type in ("Sub", "Div"):
                    break
                apply = _ARITHMETIC[node.op_type]
                factor, shift = apply(factor, x) if node.op_type in ("Mul", "Div") else factor, apply(shift, x)
            elif is_first and node.op_type in _KEEP_VALUES + _MAY_SWAP_CHANNELS:
                keeps_order &= node.op_type in _KEEP_VALUES or bool(shift.any())
            else:
                break
            name = node.output[0]
        return factor, -shift / factor, keeps_order
