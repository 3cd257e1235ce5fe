"""Runs a network in the real Caffe. Any fault in the network aborts the whole process."""

import importlib
import json
import os
import sys
import tempfile
from typing import Any, Callable, Dict, List, Tuple

os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112 (glog spells it so)
import caffe

from .stand_in_layer import install

Shapes = Dict[str, List[int]]
_notes: List[str] = []


def version() -> str:
    return " ".join([str(getattr(caffe, "__version__", "")), *_notes])


def load(model: Dict[str, Any]) -> Callable[[Dict[str, Any], List[List[int]]], List[Any]]:
    caffe.set_mode_cpu()
    install(model["stand_ins"])
    _import(model["modules"], model["folder"])
    _notes[:] = ["with stand-ins"] if model["has_stand_ins"] else []
    is_sized = all(isinstance(dim, int) for shape in model["inputs"].values() for dim in shape[1:])
    loaded = _load(_shapes(model, {}), model) if is_sized and not model["stateful"] else None

    def run(feed: Dict[str, Any], keys: List[List[int]]) -> List[Any]:
        nonlocal loaded
        shapes = _shapes(model, feed)
        if loaded is None or model["stateful"]:  # a recurrent layer remembers its last run
            loaded = _load(shapes, model)
        net, layers = loaded
        for name, shape in shapes.items():
            net.blobs[name].reshape(*shape)
            if name in feed:
                net.blobs[name].data[...] = feed[name]
        return _run(net, layers, keys)

    return run


def _import(modules: List[str], folder: str) -> None:
    """Caffe would import them itself, but would not say what went wrong."""
    if modules:
        sys.dont_write_bytecode = True
        sys.path.append(folder)
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            message = (
                "the Python layer's module {!r}, which is looked for beside the prototxt too, cannot be imported: {!r}"
            )
            raise RuntimeError(message.format(name, error)) from None


def _shapes(model: Dict[str, Any], feed: Dict[str, Any]) -> Shapes:
    """An input that gives only its shape to a layer is not in the ONNX model, but Caffe wants it."""
    batch = next((len(array) for array in feed.values() if array.ndim), 1)
    return {
        name: list(feed[name].shape) if name in feed else [dim if isinstance(dim, int) else batch for dim in shape]
        for name, shape in model["inputs"].items()
    }


def _load(shapes: Shapes, model: Dict[str, Any]) -> Tuple[Any, List[int]]:
    """The net, and where the model's layers are among the Input and Split layers that Caffe adds."""
    declaration = "input: {} input_dim: {} " if model["v0"] else "input: {} input_shape {{ dim: {} }} "
    text = "".join(declaration.format(json.dumps(name, ensure_ascii=False), shape) for name, shape in shapes.items())
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "net.prototxt")
        with open(path, "w", encoding="utf-8") as file:
            file.write(text + model["layers"])
        net = caffe.Net(path, caffe.TEST)
    if model["caffemodel"]:
        (net.load_hdf5 if model["hdf5"] else net.copy_from)(model["caffemodel"])
    present = iter((index, name) for index, name in enumerate(net._layer_names) if net.layers[index].type != "Input")
    layers = [next(index for index, name in present if name == wanted) for wanted in model["names"]]
    for index, arrays in zip(layers, model["arrays"] or ()):
        for blob, array in zip(net.layers[index].blobs, arrays):
            blob.data[...] = array.reshape(blob.data.shape)
    return net, layers


def _run(net: Any, layers: List[int], keys: List[List[int]]) -> List[Any]:
    """A key is a layer's position and a top. Each is copied at once, since a later layer may overwrite it in place."""
    results = {}
    start = 0
    for position, top in sorted(keys):
        index = layers[position]
        if index >= start:
            net._forward(start, index)
            start = index + 1
        data = net._blobs[net._top_ids(index)[top]].data.copy()
        results[position, top] = _best_first(data) if net.layers[index].type == "DetectionOutput" else data
    return [results[position, top] for position, top in keys]


def _best_first(detections: Any) -> Any:
    """SSD's Caffe groups each image's rows by label. OpenCV and the ONNX model sort them by score."""
    rows = detections[0, 0]
    return detections[:, :, sorted(range(len(rows)), key=lambda row: (rows[row, 0], -rows[row, 2]))]
