"""Having Keras build a model from its architecture, and read its weights."""

import importlib
import json
import operator
import os
import shutil
import zipfile
from typing import Any, Callable, Dict, List, Optional

import h5py

from .releases import SCRATCH

_SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}


def build(keras: Any, request: Dict[str, Any], batch: Optional[int]) -> Any:
    major = int(keras.__version__[0])
    document = json.loads(request["architecture"], object_hook=lambda item: _adapted(item, major, batch))
    objects = _custom_objects(keras, major)
    if major == 1:
        keras.backend.set_image_dim_ordering(request["ordering"])
        vars(keras.activations).update({name: objects[name] for name in ("relu6", "swish")})
    if tuple(request["version"]) < (2, 10):
        _ignore_attached_masks(keras)
    model = keras.models.model_from_json(json.dumps(document), custom_objects=objects)
    if major == 3 and not model.built:
        model.build(tuple(document["config"]["layers"][0]["config"]["batch_shape"]))
    if request["weights"]:
        options = {"by_name": True} if request["by_name"] else {}
        model.load_weights(_weights_file(request), **options)
    for layer in model._flatten_layers() if hasattr(model, "_flatten_layers") else ():
        if type(layer).__name__ == "Normalization" and hasattr(layer, "finalize_state"):
            layer.finalize_state()  # not every release does this after it has read HDF5
    return model


def _adapted(item: Dict[str, Any], major: int, batch: Optional[int]) -> Dict[str, Any]:
    for key in ("batch_shape", "batch_input_shape"):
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


def _weights_file(request: Dict[str, Any]) -> str:
    """A copy, since old releases open it for writing. Keras tells the layout by the file's name."""
    path, are_lists = request["weights"], request["are_weights_lists"]
    copy = os.path.join(SCRATCH.name, "model.h5" if are_lists else "model.weights.h5")
    if h5py.is_hdf5(path):
        shutil.copyfile(path, copy)
    else:
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as member, open(copy, "wb") as file:
            shutil.copyfileobj(member, file)
    with h5py.File(copy, "r+") as file:
        arrays = {new: file[old][()] for old, new in request["moved"].items()}
        for name in list(file) if arrays else ():
            del file[name]
        file.update(arrays)
        if arrays:
            file.require_group("vars")
        top = file.get("model_weights", file)
        if not len(top.get("top_level_model_weights", "absent")):  # Keras 3 cannot load by name beside it
            del top["top_level_model_weights"]
    return copy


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


def _ignore_attached_masks(keras: Any) -> None:
    """As attention did before TensorFlow 2.10. No Keras of that time runs on today's TensorFlow."""
    if keras.__name__ == "tf_keras":
        attention = keras.layers.MultiHeadAttention
        attention._compute_attention_mask = lambda *inputs, attention_mask=None, **others: attention_mask
        attention.compute_mask = lambda *inputs: None
