"""The architecture that the real Keras is given.

Keras runs a Lambda's code when it loads a model, and imports whatever an architecture names. So it is given only layers
that were converted, without their initialisers and other objects, and with the steps read from each Lambda in place of
its code. It still connects the layers and reads the weights itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxport.graph import Dim, Value
from onnxport.plugin import ReferenceFailed
from onnxport_keras.architecture import TRAINING_ONLY
from onnxport_keras.calls import function_name
from onnxport_keras.classes import KERAS_MODULE
from onnxport_keras.lambdas.reading import Result
from onnxport_keras.layers import Layer, mapped
from onnxport_keras.ops.activations import ACTIVATION_LAYERS
from onnxport_keras.ops.table import Context
from onnxport_keras.upgrades import policy_name

_VALUES = ("__tuple__", "__keras_tensor__", "__slice__", "__ellipsis__", "__tensor__", "__numpy__", "TensorShape")
_RATES = ("rate", "dropout", "recurrent_dropout")
_ENTRY_KEYS = ("class_name", "name", "inbound_nodes", "config")
_MODELS = ("Sequential", "Model", "Functional", "Pipeline")
_MODEL_KEYS = ("name", "trainable", "layers", "input_layers", "output_layers")
_MERGE_FUNCTIONS = {"output_shape": None, "output_shape_type": "raw", "output_mask": None, "output_mask_type": "raw"}


class Cleaner:
    def __init__(
        self, root: Layer, converted: Sequence[Layer], context: Context, inputs: Mapping[Layer, Value]
    ) -> None:
        self._context = context
        allowed = [layer for layer in root.with_inner() if layer.model or layer.kind == "InputLayer"]
        allowed += [part for layer in converted if layer.kind != "TimeDistributed" for part in layer.with_inner()]
        allowed += [layer for layer in converted if layer.kind == "TimeDistributed"]
        self._layers = {id(x.entry): x for x in allowed if not x.is_custom and not x.config.get("is_implied")}
        self._inputs = {id(layer.entry): value for layer, value in inputs.items()}

    def cleaned(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.cleaned(part) for part in item]
        if not isinstance(item, dict):
            return item
        if item.keys() == {"type", "value"}:  # how the old versions saved a NumPy number
            return self.cleaned(item["value"])
        if "class_name" in item and item["class_name"] not in _VALUES:
            return self._entry(item)
        return {key: self.cleaned(part) for key, part in item.items() if key != "module"}

    def _entry(self, entry: dict[str, Any]) -> dict[str, Any]:
        layer, saved = self._layers.get(id(entry)), entry.get("config")
        if layer is None and entry["class_name"] not in (*ACTIVATION_LAYERS, *_MODELS):
            raise ReferenceFailed(f"Keras would have to load the object {entry['class_name']!r:.60}.")
        result = {key: entry[key] for key in _ENTRY_KEYS if key in entry}
        if KERAS_MODULE.fullmatch(str(entry.get("module"))):
            result["module"] = entry["module"]
        if isinstance(saved, dict):
            result["config"] = self._settings(entry, saved, layer)
        if layer is not None and (name := self._stand_in(layer)):
            result = {key: part for key, part in result.items() if key != "module"} | {"class_name": name}
        return {key: part if key == "class_name" else self.cleaned(part) for key, part in result.items()}

    def _stand_in(self, layer: Layer) -> str | None:
        if layer in self._context.programs:
            return "PlainArithmetic"
        if layer.kind == "Functional" and layer.entry["class_name"] not in ("Model", "Functional"):
            return "Model"
        return layer.kind.removeprefix("CuDNN") if layer.kind.startswith("CuDNN") else None

    def _settings(self, entry: dict[str, Any], saved: dict[str, Any], layer: Layer | None) -> dict[str, Any]:
        config = {key: value for key, value in saved.items() if not TRAINING_ONLY.fullmatch(key)}
        kind = layer.kind if layer else entry["class_name"]
        if kind in _MODELS:
            config = {key: config[key] for key in _MODEL_KEYS if key in config}
            config |= {"name": layer.name} if layer else {}
        elif kind == "Merge":
            config |= {key: value for key, value in _MERGE_FUNCTIONS.items() if key in config}
        elif kind.startswith("CuDNN"):  # it runs only on a GPU, but Keras converts its weights
            config |= {"recurrent_activation": "sigmoid"} | ({"reset_after": True} if "GRU" in kind else {})
        if self._context.writer.generation == "keras1":  # it builds its dropout even to predict, and 1.0 fails at that
            config |= dict.fromkeys(config.keys() & {"dropout", "dropout_W", "dropout_U"}, 0.0)
        if layer in self._context.programs:
            program, result = self._context.programs[layer]
            steps = mapped(mapped([list(step) for step in program.steps], Result, _as_json), slice, _as_json)
            config = {key: config[key] for key in ("name", "batch_input_shape") if key in config}
            config |= {"steps": mapped(steps, type(...), _as_json), "result": program.result.number}
            config["output_shape"] = _open(result.shape[1:])
        for key in config.keys() & {"activation", "recurrent_activation", "inner_activation"}:
            config[key] = function_name(config[key]) or config[key]
        for key in config.keys() & {"dtype", "input_dtype"}:
            if config[key] is not None:
                config[key] = "float32" if "float" in (name := policy_name(config[key])) else name
        if "dropout" in self._context.job.args:
            config |= dict.fromkeys(config.keys() & set(_RATES), 0.0)
        if (x := self._inputs.get(id(entry))) is not None:
            key = "batch_shape" if self._context.writer.generation == "keras3" else "batch_input_shape"
            config[key] = ["batch", *_open(x.shape[1:])]
            config["input_dtype" if self._context.writer.generation == "keras1" else "dtype"] = x.dtype.name
        return config


def without(document: dict[str, Any], left_out: Sequence[Layer], inputs: Sequence[str], outputs: Sequence[Any]) -> Any:
    """The outermost model without these layers. A functional model also gets these inputs and outputs."""
    saved, unwanted = document["config"], {id(layer.entry) for layer in left_out}
    layers = [entry for entry in (saved if isinstance(saved, list) else saved["layers"]) if id(entry) not in unwanted]
    if isinstance(saved, list):
        return document | {"config": layers}
    ends = {"input_layers": [[name, 0, 0] for name in inputs], "output_layers": list(outputs)}
    return document | {"config": saved | {"layers": layers} | (ends if "input_layers" in saved else {})}


def _open(shape: Sequence[Dim]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def _as_json(item: Any) -> Any:
    if isinstance(item, slice):
        return {"slice": [item.start, item.stop, item.step]}
    return {"result": item.number} if isinstance(item, Result) else "..."
