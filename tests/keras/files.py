"""Small Keras files that are written by hand, for what no release of Keras would save."""

import json
from functools import cache
from pathlib import Path

import h5py
import numpy as np

from onnxport.testing import load_fixtures
from tests.keras.record import RECORDINGS

KERNEL, BIAS = np.float32([[1, 0], [2, -1], [3, 0]]), np.float32([10, 20])
X, SCORES = np.float32([[1, 1, 2]]), [[19, 19]]


@cache
def recorded():
    return {fixture.name: fixture for fixture in load_fixtures(RECORDINGS)}


def layer(kind, name, *sources, keywords=None, **config):
    calls = [[[source, 0, 0, keywords or {}] for source in sources]] if sources else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}


def entrance(name="x", *shape):
    return layer("InputLayer", name, batch_input_shape=[None, *(shape or [3])], dtype="float32")


def dense(name="fc", source="x", **config):
    return layer("Dense", name, source, **{"units": 2, **config})


def functional(*layers, version="2.2.4", outputs=None):
    inputs = [[entry["name"], 0, 0] for entry in layers if entry["class_name"] == "InputLayer"]
    first_calls = {entry["name"]: int("input_layers" in entry["config"]) for entry in layers}
    results = [[name, first_calls[name], 0] for name in outputs or [layers[-1]["name"]]]
    ends = {"input_layers": inputs, "output_layers": results}
    return {"class_name": "Model", "config": {"name": "m", "layers": list(layers), **ends}, "keras_version": version}


def write_hdf5(path, document=None, weights=None, **attributes):
    """A whole model, or with no `document` its weights alone. A weight is an array, or its name and an array."""
    weights = {"fc": [KERNEL, BIAS]} if weights is None else weights
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        top = file
        if document:
            file.attrs.update(model_config=json.dumps(document), keras_version=document["keras_version"])
            file.attrs.setdefault("backend", "tensorflow")
            top = file.create_group("model_weights")
        top.attrs["layer_names"] = list(weights)
        for name, items in weights.items():
            named = dict(item if isinstance(item, tuple) else (f"w{n}:0", item) for n, item in enumerate(items))
            top.create_group(name).attrs["weight_names"] = list(named)
            top[name].update(named)
    return Path(path)
