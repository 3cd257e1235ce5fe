"""What is known of Keras's classes of layers before any is converted: which are its own, and what weights they have."""

from __future__ import annotations

import re
from typing import Any

from onnxport_keras.layers import Layer
from onnxport_keras.writer import Writer

KERAS_MODULE = re.compile(r"(tf_)?keras(\.\w+)*")
NOT_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count", "vector_u")

_LATER_CLASSES = {
    "AdditiveAttention": "use_scale",
    "Attention": "use_scale",
    "CenterCrop": "height",
    "GroupNormalization": "groups",
    "GroupedQueryAttention": "head_dim",
    "Identity": "name",
    "LayerNormalization": "axis",
    "MultiHeadAttention": "key_dim",
    "Normalization": "axis",
    "RMSNormalization": "axis",
    "Rescaling": "scale",
    "Resizing": "interpolation",
    "SpectralNormalization": "power_iterations",
    "UnitNormalization": "axis",
}
"""People gave these names to their own layers before TensorFlow took them. Keras's own always save this setting."""
_EARLIER_CLASSES = ("Highway", "MaxoutDense", "Merge", "ParametricSoftplus", "SReLU", "TimeDistributedDense")

_WEIGHTS = {
    r"Dense|TimeDistributedDense|MaxoutDense|Conv\dD(Transpose)?|DepthwiseConv\dD|LocallyConnected\dD": "kernel bias",
    r"SeparableConv\dD": "depthwise_kernel pointwise_kernel bias",
    r"(CuDNN)?(SimpleRNN|LSTM|GRU)(Cell)?|ConvLSTM\dD": "kernel recurrent_kernel bias",
    "Highway": "kernel carry_kernel bias carry_bias",
    "Embedding": "embeddings",
    "PReLU": "alpha",
    "ParametricSoftplus": "alpha beta",
    "SReLU": "t_left a_left t_right a_right",
    "(Sync)?BatchNormalization": "gamma beta moving_mean moving_variance",
    "(Layer|Group)Normalization": "gamma beta",
    "RMSNormalization": "scale",
    "SpectralNormalization": "vector_u",
}


def is_custom(entry: dict[str, Any], writer: Writer) -> bool:
    """Whether the class is known not to be Keras's own, though it may have the name of one."""
    name, module, config = entry["class_name"], entry.get("module"), entry["config"]
    if not name.isidentifier() or ("module" in entry and not KERAS_MODULE.fullmatch(str(module))):
        return True
    if name in _LATER_CLASSES:
        return writer.is_standalone or _LATER_CLASSES[name] not in config
    return name in _EARLIER_CLASSES and not writer.is_standalone


def weight_names(layer: Layer) -> list[str] | None:
    """Of the layer's own weights, in the order in which they are saved. None if its class does not tell."""
    config, kind = layer.config, layer.kind
    if layer.is_custom or kind.startswith("Random") or kind.endswith("Lookup"):
        return None
    if kind == "Normalization":
        return ["mean", "variance", "count"] if config.get("mean") is None else []
    if kind in ("Attention", "AdditiveAttention"):
        return ["scale"] * bool(config.get("use_scale")) + ["score_weight"] * (config.get("score_mode") == "concat")
    if kind == "EinsumDense":
        return ["kernel", "bias"] if config.get("bias_axes") else ["kernel"]
    if kind in ("MultiHeadAttention", "GroupedQueryAttention"):
        names = [f"{part}_{role}" for part in ("query", "key", "value", "output") for role in ("kernel", "bias")]
    else:
        names = next((text.split() for pattern, text in _WEIGHTS.items() if re.fullmatch(pattern, kind)), [])
    is_rms = bool(config.get("rms_scaling"))
    absent = {
        "bias": not config.get("use_bias", True),
        "gamma": not config.get("scale", True) and not is_rms,
        "beta": not config.get("center", True) or is_rms,
    }
    return [name for name in names if not absent.get(name.rpartition("_")[2])]


def snake_case(name: str) -> str:
    """As Keras names a layer after its class: `Conv2DTranspose` becomes `conv2d_transpose`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W+", "", name)).lower()
