"""Bringing the settings and weights of every version into one form, which is Keras 2's."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from onnxport.graph import Array
from onnxport_keras.calls import decoded
from onnxport_keras.layers import Layer
from onnxport_keras.writer import Writer

_CLASSES = {
    r"(Atrous)?Convolution(\dD)": r"Conv\2",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "BatchNormalizationV[12]": "BatchNormalization",
}
_KEYS = {
    "bias": "use_bias",
    "border_mode": "padding",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "length": "size",
    "atrous_rate": "dilation_rate",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "p": "rate",
    "sigma": "stddev",
}
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))


def upgrade_config(layer: Layer, writer: Writer) -> None:
    if layer.kind == "InputLayer":
        saved = layer.saved
        layer.config["shape"] = decoded(saved.get("batch_input_shape", saved.get("batch_shape")))
        layer.config["type"] = policy_name(saved.get("input_dtype", saved.get("dtype")))
    for pattern, name in _CLASSES.items():
        layer.kind = re.sub(f"^{pattern}$", name, layer.kind)
    if writer.generation != "keras1" and layer.kind not in ("Highway", "MaxoutDense"):
        return
    keys = _KEYS if layer.kind == "Embedding" else _KEYS | {"output_dim": "units"}
    config = layer.config = {keys.get(key, key): value for key, value in layer.config.items()}
    for sizes in _KERNEL_SIZES:
        if sizes[0] in config:
            config["kernel_size"] = [config.pop(key, None) for key in sizes]
    if (ordering := config.pop("dim_ordering", None)) in ("th", "tf"):
        writer.orderings.add(ordering)
        config["data_format"] = "channels_first" if ordering == "th" else "channels_last"
    if layer.kind.startswith("ZeroPadding"):
        config["padding"] = _paddings(config.get("padding"), layer.kind)


def policy_name(dtype: Any) -> str:
    """A layer's `dtype` is the name of a type, or a policy that has a name like `mixed_float16`."""
    match dtype:
        case {"config": {"name": str(name)}} | str(name):
            return name
        case {"config": {"mode": str(mode)}}:
            return f"{mode}_from_float32"
    return "float32"


def _paddings(padding: Any, kind: str) -> Any:
    if isinstance(padding, dict):
        sides = ("left", "right") if kind.endswith("1D") else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    return [padding[:2], padding[2:]] if isinstance(padding, list) and len(padding) == 4 else padding


def arrays_per_weight(layer: Layer, writer: Writer) -> int:
    """Keras 1 saved each gate of a recurrent layer apart, unless the layer was set up for a GPU."""
    if not writer.has_keras_1_weights or layer.config.get("consume_less") == "gpu":
        return 1
    return {"LSTM": 4, "ConvLSTM2D": 4, "GRU": 3}.get(layer.kind, 1)


def upgrade_arrays(layer: Layer, arrays: list[Array], writer: Writer) -> list[Array]:
    """Arrays that fit no known layout are left for the layer's converter to report."""
    try:
        if writer.has_keras_1_weights:
            return _from_keras_1(layer, arrays)
        return _from_cudnn(layer, arrays)
    except (ValueError, IndexError):
        return arrays


def _from_keras_1(layer: Layer, arrays: list[Array]) -> list[Array]:
    kind, is_first = layer.kind, layer.config.get("data_format") == "channels_first"
    if is_first and re.fullmatch(r"(Separable)?Conv(LSTM)?[23]D(Transpose)?", kind):
        arrays = [np.moveaxis(array, (0, 1), (-1, -2)) if array.ndim > 2 else array for array in arrays]
    if kind == "Conv2DTranspose":
        return [arrays[0].swapaxes(2, 3), *arrays[1:]]
    if kind == "Conv1D":
        is_earliest = arrays[0].shape[1] != 1 or arrays[0].shape[::3] != (_size(layer), layer.config.get("filters"))
        return [(arrays[0].transpose(2, 3, 1, 0) if is_earliest else arrays[0]).squeeze(1), *arrays[1:]]
    if len(arrays) in (9, 12):
        gates = (0, 1, 2) if kind == "GRU" else (0, 2, 1, 3)  # an LSTM's were in the order i, c, f, o
        return [np.concatenate([arrays[3 * gate + part] for gate in gates], -1) for part in range(3)]
    return arrays


def _size(layer: Layer) -> Any:
    size = layer.config.get("kernel_size")
    return size[0] if isinstance(size, list) else size


def _from_cudnn(layer: Layer, arrays: list[Array]) -> list[Array]:
    """cuDNN's weights have two biases in one vector. Keras loads them into a plain LSTM or GRU too."""
    gates = {"LSTM": 4, "GRU": 3}.get(layer.kind.removeprefix("CuDNN"))
    if not gates or len(arrays) != 3 or arrays[2].shape != (2 * arrays[1].shape[1],):
        return arrays
    kernel = np.hstack([part.reshape(part.shape[::-1]).T for part in np.hsplit(arrays[0], gates)])
    recurrent = np.hstack([part.T for part in np.hsplit(arrays[1], gates)])
    biases = arrays[2].reshape(2, -1)
    return [kernel, recurrent, biases.sum(0) if gates == 4 else biases]
