"""Having Keras build a model from its architecture, and read its weights."""

import importlib
import json
import operator
import os
import shutil
import zipfile
from typing import Any, Callable, Dict, List, Optional

from .releases import SCRATCH

_SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}


def build(keras: Any, request: Dict[str, Any], batch: Optional[int]) -> Any:
    major = int(keras.__version__[0])
    document = json.loads(request["architecture"], object_hook=lambda item: _adapted(item, major, batch))
    objects = _custom_objects(keras, major)
    if major == 1:
        keras.backend.set_image_dim_ordering(request["ordering"])
        vars(keras.activations).update({name: objects[name] for name in ("relu6", "swish")})
    if request["release"] == "tf_keras":
        _restore_earlier_tensorflow(keras, tuple(request["version"]))
    model = keras.models.model_from_json(json.dumps(document), custom_objects=objects)
    if major == 3 and not model.built:
        model.build(tuple(document["config"]["build_input_shape"]))
    if request["weights"]:
        options = {"by_name": True} if request["by_name"] else {}
        model.load_weights(_weights_file(request["weights"], request["are_weights_lists"]), **options)
    for layer in model._flatten_layers() if hasattr(model, "_flatten_layers") else ():
        if type(layer).__name__ == "Normalization" and hasattr(layer, "finalize_state"):
            layer.finalize_state()  # not every release does this after it has read HDF5
    return model


def _adapted(item: Dict[str, Any], major: int, batch: Optional[int]) -> Dict[str, Any]:
    for key in ("batch_shape", "batch_input_shape", "build_input_shape"):
        if item.get(key) and item[key][0] == "batch":
            item[key][0] = batch
    if major == 3 and "module" not in item and isinstance(item.get("config"), dict) and "name" in item["config"]:
        item["module"] = _module_of(item["class_name"], "trainable" in item["config"])
    return item


def _module_of(name: str, is_layer: bool) -> Optional[str]:
    """Keras 3 leaves the modules out of an HDF5 file, and then cannot tell its operators from its layers."""
    operators = ["keras.src.ops." + part for part in ("numpy", "nn", "core", "math", "image")]
    layers = ["keras.layers", "keras.src.models.functional", "keras", "keras.src.legacy.layers"]
    modules = layers if is_layer or name == "InputLayer" else operators + layers
    return next((module for module in modules if hasattr(importlib.import_module(module), name)), None)


def _weights_file(path: str, are_lists: bool) -> str:
    """Keras tells the layout by the file's name."""
    copy = os.path.join(SCRATCH.name, "model.h5" if are_lists else "model.weights.h5")
    if zipfile.is_zipfile(path) and not are_lists:
        with zipfile.ZipFile(path) as archive:
            return archive.extract("model.weights.h5", SCRATCH.name)
    return str(shutil.copyfile(path, copy))  # old releases open it for writing


def _custom_objects(keras: Any, major: int) -> Dict[str, Any]:
    class PlainArithmetic:
        @classmethod
        def from_config(cls, config: Dict[str, Any]) -> Any:
            function = _function(config.pop("steps"), config.pop("result"))
            return keras.layers.Lambda(function, **dict(config, output_shape=tuple(config["output_shape"])))

    objects: Dict[str, Any] = {"PlainArithmetic": PlainArithmetic}
    if major == 3:
        return objects
    K = keras.backend
    objects.update(relu6=lambda x: K.relu(x, max_value=6.0), swish=lambda x: x * K.sigmoid(x))
    objects["silu"] = objects["swish"]
    if keras.__name__ != "keras":
        nn = importlib.import_module("tensorflow").nn
        objects.update(leaky_relu=nn.leaky_relu, log_softmax=nn.log_softmax)
        objects["SpectralNormalization"] = getattr(keras.layers, "SpectralNormalization", None)
        objects["BatchNormalizationV1"] = objects["BatchNormalizationV2"] = keras.layers.BatchNormalization
    elif major == 2 and not hasattr(keras.layers, "DepthwiseConv2D"):
        objects["DepthwiseConv2D"] = keras.applications.mobilenet.DepthwiseConv2D
    return objects


def _function(steps: List[Any], result: int) -> Callable[[Any], Any]:
    def function(inputs: Any) -> Any:
        values = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]

        def operand(item: Any) -> Any:
            if isinstance(item, dict):
                return values[item["result"]] if "result" in item else slice(*item["slice"])
            return Ellipsis if item == "..." else item

        for sign, x, y in steps:
            values.append(operand(x)[tuple(map(operand, y))] if sign == "[]" else _SIGNS[sign](operand(x), operand(y)))
        return values[result]

    return function


def _restore_earlier_tensorflow(keras: Any, version: Any) -> None:
    """TensorFlow's Keras has no old release that still runs, so its two changes of meaning are taken back."""
    tf = importlib.import_module("tensorflow.compat.v2")
    if keras.__name__ != "tf_keras":
        return
    if version < (1, 15):
        resize = tf.image.resize
        old = tf.compat.v1.image.resize_bilinear
        tf.image.resize = lambda x, size, method: old(x, size) if method == "bilinear" else resize(x, size, method)
    if version < (2, 10):
        attention = keras.layers.MultiHeadAttention
        attention._compute_attention_mask = lambda *inputs, attention_mask=None, **others: attention_mask
        attention.compute_mask = lambda *inputs: None
