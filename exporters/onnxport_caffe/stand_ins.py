"""What Caffe 1.0 runs in place of a fork's layer: an equivalent of its own layers, or else a version in NumPy.

Nothing here calls a converter. The two share only the layer's settings, its blobs, and `Layer.reading`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport.graph import Array, Message
from onnxport_caffe.reader import Layer
from onnxport_caffe.saved_net import OWN_TYPES, own_settings

_FORK_SETTINGS = {
    *("scale_train", "sample_weights_test", "hole", "hole_h", "hole_w", "scale_bias"),
    *("strict_dim", "cudnn_math_override", "cudnn_convolution_algo_seeker", "conv_algos_override"),
}
_POOLINGS = ("per_axis", "keeps_size")


@dataclass
class Step:
    """One layer of the network that Caffe runs."""

    name: str
    text: str
    arrays: Sequence[Array] = ()
    numpy_layer: dict[str, Any] | None = None
    """For a Python layer: the function in the worker, with its settings and blobs."""


def _needs_numpy(layer: Layer) -> bool:
    """Whether a layer with the name of one of Caffe's does something that Caffe cannot."""
    is_pooling = {"round_mode", "ceil_mode"} & layer.attributes.keys() or any(map(layer.reading.get, _POOLINGS))
    return layer.type == "Python" or bool(is_pooling) or (layer.type == "Eltwise" and len(layer.inputs) == 1)


def is_foreign(layer: Layer) -> bool:
    if layer.type not in OWN_TYPES or _needs_numpy(layer) or "offsets" in layer.reading:
        return True
    is_nvidias = layer.reading.get("affine") or any(name.endswith(("_type", "_math")) for name in layer.block.fields)
    return bool(is_nvidias or _FORK_SETTINGS.intersection(layer.attributes))


def _step(
    name: str, kind: str, bottoms: Sequence[str], tops: Sequence[str], settings: str = "", arrays: Sequence[Array] = ()
) -> Step:
    block = Message()
    for key, words in {"name": [name], "type": [kind], "bottom": bottoms, "top": tops}.items():
        block.fields[key] = [word.encode() for word in words]
    return Step(name, f"layer {{ {block.dump()} {settings} }}\n", arrays)


def restated(layer: Layer, name: str, arrays: Sequence[Array]) -> Step:
    """One of Caffe's own layers in the current format, with only the settings that Caffe 1.0 has."""
    settings = own_settings(layer.block)
    if "phase" in layer.block and not layer.reading.get("off"):
        settings.fields["phase"] = layer.block.fields["phase"]
    return _step(name, layer.type, layer.inputs, layer.outputs, settings.dump(), arrays)


def stand_in(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    """The last step makes the layer's tops."""
    if twin := _TWINS.get(layer.aliases[0] if layer.aliases else layer.type):
        return twin(layer, name, arrays)
    if layer.type in OWN_TYPES and not _needs_numpy(layer):
        return [restated(layer, name, arrays)]
    python = Message()
    python.fields = {"module": [b"onnxport_stand_ins"], "layer": [b"StandIn"], "param_str": [name.encode()]}
    step = _step(name, "Python", layer.inputs, layer.outputs, f"python_param {{ {python.dump()} }}")
    settings = {key: [_plain(value) for value in values] for key, values in layer.attributes.items() if key != "blobs"}
    kind = layer.aliases[-1] if layer.aliases else layer.type
    step.numpy_layer = {"kind": kind, "settings": settings, "reading": layer.reading, "blobs": list(arrays)}
    return [step]


def _plain(value: object) -> object:
    if isinstance(value, Message):
        return (
            value.values("dim")
            if "dim" in value
            else {key: list(map(_plain, value.values(key))) for key in value.fields}
        )
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _convolution(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    given = layer.attributes
    own = {key: _plain(values[0]) if key.endswith("_shape") else values for key, values in given.items()}
    changed: dict[str, Any] = {}
    if layer.type.endswith("3D"):
        changed["kernel_size"] = [*given["kernel_depth"], *given["kernel_size"] * 2]
        changed["stride"] = [*given.get("temporal_stride", [1]), *given.get("stride", [1]) * 2]
        changed["pad"] = [*given.get("temporal_pad", [0]), *given.get("pad", [0]) * 2]
    elif layer.type == "NdConvolution":
        changed = {"kernel_size": own["kernel_shape"], "stride": own.get("stride_shape"), "pad": own.get("pad_shape")}
    elif layer.type == "ConvolutionDepthwise":
        changed = dict.fromkeys(("num_output", "group"), (len(arrays[0]),))
    if "hole" in given or "hole_h" in given:
        changed["dilation"] = given.get("hole") or [*given["hole_h"], *given["hole_w"]]
    blocks = [key for key in layer.block.fields if "convolution" in key]
    holder = Message()
    holder.fields["convolution_param"] = [value for key in blocks for value in layer.block.fields[key]]
    settings = own_settings(holder).message("convolution_param")
    settings.fields |= {key: [str(int(number)) for number in values] for key, values in changed.items() if values}
    kind = "Deconvolution" if layer.type.startswith("Deconvolution") else "Convolution"
    return [_step(name, kind, layer.inputs, layer.outputs, f"convolution_param {{ {settings.dump()} }}", arrays)]


def _batch_norm(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    if len(arrays) != 5:
        return [restated(layer, name, arrays)]
    statistics, affine = (arrays[2:4], arrays[:2]) if arrays[4].size == 1 else (arrays[:2], arrays[3:])
    settings = f"batch_norm_param {{ use_global_stats: true eps: {max([1e-5, *layer.attributes.get('eps', [])])} }}"
    return [
        _step(
            f"{name}/statistics",
            "BatchNorm",
            layer.inputs,
            layer.outputs,
            settings,
            [*statistics, np.ones(1, np.float32)],
        ),
        _step(name, "Scale", layer.outputs, layer.outputs, "scale_param { bias_term: true }", affine),
    ]


def _axpy(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    factor, x, y = layer.inputs
    return [
        _step(f"{name}/flat", "Flatten", [factor], [f"{name}/flat"]),
        _step(f"{name}/scale", "Scale", [x, f"{name}/flat"], [f"{name}/scale"], "scale_param { axis: 0 }"),
        _step(name, "Eltwise", [f"{name}/scale", y], layer.outputs),
    ]


def _crop(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    return [_step(name, "Crop", layer.inputs, layer.outputs, f"crop_param {{ offset: {layer.reading['offsets']} }}")]


def _dropout(layer: Layer, name: str, arrays: Sequence[Array]) -> list[Step]:
    is_scaled = layer.attributes.get("scale_train", [True])[0]
    factor = 1 / layer.reading.get("kept", 1) if is_scaled else 1 - layer.attributes.get("dropout_ratio", [0.5])[0]
    return [_step(name, "Power", layer.inputs, layer.outputs, f"power_param {{ scale: {factor} }}")]


_CONVOLUTIONS = ("Convolution", "Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise")
_TWINS: dict[str, Callable[[Layer, str, Sequence[Array]], list[Step]]] = {
    **dict.fromkeys((*_CONVOLUTIONS, "Convolution3D", "Deconvolution3D", "NdConvolution"), _convolution),
    **dict.fromkeys(("Crop", "AutoCrop"), _crop),
    **dict.fromkeys(("Dropout", "spatial_dropout.SpatialDropoutLayer"), _dropout),
    "BatchNorm": _batch_norm,
    "Axpy": _axpy,
}
