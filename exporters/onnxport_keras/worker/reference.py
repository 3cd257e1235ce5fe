"""Runs a model in the real Keras."""

import functools
import importlib
import json
from typing import Any, Callable, Dict, List, Optional

import numpy as np

from .loading import build
from .releases import import_keras

_loaded: Dict[str, Any] = {}


def version() -> str:
    keras = _loaded["keras"]
    return str(keras.__version__) + (" on Theano" if _loaded["backend"] == "theano" else "")


def load(request: Dict[str, Any]) -> Callable[[Dict[str, Any], List[Any]], List[Any]]:
    has_channels_first = "channels_first" in request["architecture"]
    keras = _loaded["keras"] = import_keras(request["release"], request["backend"], has_channels_first)
    _loaded["backend"] = request["backend"]
    if keras.__version__ >= "3":
        keras.config.disable_traceback_filtering()  # it wraps each error in coloured text about the layer's arguments
    is_stateful = '"stateful": true' in request["architecture"]  # such a model is built for one size of batch

    @functools.lru_cache(maxsize=2)
    def built(batch: Optional[int]) -> Any:
        return build(keras, request, batch)

    @functools.lru_cache(maxsize=4)
    def giving(model: Any, keys: str) -> Any:
        return _predictor(keras, keras.models.Model(model.inputs, [_tensor(model, key) for key in json.loads(keys)]))

    def run(feed: Dict[str, Any], keys: List[Any]) -> List[Any]:
        batch = len(next(iter(feed.values())))
        arrays = [feed.get(name, np.zeros([batch, *shape[1:]], dtype)) for name, shape, dtype in request["inputs"]]
        size, tensors = batch if is_stateful else None, [key for key in keys if "state" not in key]
        model = built(size)
        for layer in _recurrent_layers(model) if is_stateful else ():
            for state in _flattened(layer.states):
                _assign(keras, state, np.zeros(_value(keras, state).shape, "float32"))
        states = {name: _state(model, path, place) for name, path, place in request["states"]}
        for name, state in states.items():
            _assign(keras, state, feed[name])
        results = iter(_flattened(giving(model, json.dumps(tensors or [{"output": 0}]))(arrays)))
        return [_value(keras, states[key["state"]]) if "state" in key else next(results) for key in keys]

    if not is_stateful:
        built(None)
    return run


def _predictor(keras: Any, model: Any) -> Any:
    """As `predict`. Keras 3 keeps one graph of that for all shapes, in which TimeDistributed goes wrong."""
    if keras.__name__ == "keras" and keras.__version__ < "3":
        return model.predict_on_batch

    def call(arrays: List[Any]) -> Any:
        return model(arrays if len(arrays) > 1 else arrays[0], training=False)

    # Tracing a graph takes longer than a plain call, but a loop is slow without one, and Resizing rounds integers.
    needs_graph = any(hasattr(layer, "cell") or type(layer).__name__ == "Resizing" for layer in model._flatten_layers())
    return importlib.import_module("tensorflow").function(call, autograph=False) if needs_graph else call


def _flattened(item: Any) -> List[Any]:
    return [leaf for part in item for leaf in _flattened(part)] if isinstance(item, (list, tuple)) else [item]


def _layers(model: Any) -> List[Any]:
    return list(getattr(model, "flattened_layers", None) or getattr(model, "operations", None) or model.layers)


def _tensor(model: Any, key: Dict[str, Any]) -> Any:
    if "output" in key:
        return model.outputs[key["output"]]
    layer = next(layer for layer in _layers(model) + model.layers if layer.name == key["layer"])
    nodes = layer._inbound_nodes if hasattr(layer, "_inbound_nodes") else layer.inbound_nodes
    return _flattened(nodes[key["call"]].output_tensors)[key["index"]]


def _recurrent_layers(layer: Any) -> List[Any]:
    if hasattr(layer, "forward_layer"):
        return _recurrent_layers(layer.forward_layer) + _recurrent_layers(layer.backward_layer)
    if hasattr(layer, "layers"):
        return [found for inner in _layers(layer) for found in _recurrent_layers(inner)]
    return [layer] if getattr(layer, "stateful", False) and hasattr(layer, "states") else []


def _state(model: Any, path: List[str], place: List[Any]) -> Any:
    layer = model
    for name in path:
        layer = next(inner for inner in _layers(layer) if inner.name == name)
    direction, index = place
    return _flattened((getattr(layer, direction + "_layer") if direction else layer).states)[index]


def _assign(keras: Any, variable: Any, array: Any) -> None:
    if keras.__version__ >= "3":
        variable.assign(array)
    else:
        keras.backend.set_value(variable, array)


def _value(keras: Any, variable: Any) -> Any:
    return variable.numpy() if keras.__version__ >= "3" else keras.backend.get_value(variable)
