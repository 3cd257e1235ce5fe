"""Runs a symbol file in the real MXNet."""

import io
import json
import os
from typing import Any, Callable, Dict, List

import numpy as np

# MXNet's plain CPU operators are the definition. Its fusion of convolutions and sums gives wrong results, and so do
# the MKL-DNN versions of SoftmaxOutput and Deconvolution. These are read when MXNet loads.
os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_MKLDNN_ENABLED="0", MXNET_USE_MKLDNN_RNN="0")
os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", MXNET_STORAGE_FALLBACK_LOG_VERBOSE="0")

import mxnet as mx

from .graph import follow, prepare

NUMPY_ARRAY = b"\xca\xfa\x93\xf9"
"""The first array of a weight file starts with this if it was saved in NumPy mode."""


def version() -> str:
    return str(mx.__version__)


def read_weights(source: Any, widen: bool) -> Dict[str, Any]:
    if source is None:
        return {}
    with open(source, "rb") if isinstance(source, str) else io.BytesIO(source.tobytes()) as file:
        start = file.read(28)
        mx.util.set_np_shape(start[24:] == NUMPY_ARRAY)
        file.seek(0)
        if start.startswith(b"PK"):  # only MXNet 2 reads these itself
            stored = {name: mx.nd.array(array, dtype=array.dtype) for name, array in np.load(file).items()}
        else:
            stored = mx.nd.load(source) if isinstance(source, str) else mx.nd.load_frombuffer(file.read())
    weights = {}
    for name, array in dict(stored).items():
        array = array if array.stype == "default" else array.tostype("default")
        array = array.astype("float32") if widen and array.dtype == np.float16 else array
        weights[name[4:] if name.startswith(("arg:", "aux:")) else name] = array
    return weights


def bind(symbol: Any, arrays: Dict[str, Any]) -> Any:
    """MXNet works out the shapes of the labels, which are then zeros."""
    names = symbol.list_arguments()
    labels = [name for name in names if name not in arrays]
    if labels:
        given = {name: arrays[name] for name in names if name in arrays}
        shapes = symbol.infer_shape(**{name: array.shape for name, array in given.items()})[0]
        dtype = "float64" if any(array.dtype == np.float64 for array in given.values()) else "float32"
        arrays = dict(arrays, **{n: mx.nd.zeros(shape, dtype=dtype) for n, shape in zip(names, shapes) if n in labels})
    states = [arrays[name] for name in symbol.list_auxiliary_states()]
    return symbol.bind(mx.cpu(), [arrays[name] for name in names], grad_req="null", aux_states=states)


def load(model: Dict[str, Any]) -> Callable[[Dict[str, Any], List[Any]], List[Any]]:
    document = prepare(json.loads(model["symbol"]), set(model["used"]), dict(model["changes"]), dict(model["noise"]))
    moved = document.pop("moved")
    weights = read_weights(model["params"], model["widen"])
    mx.util.set_np_shape(model["is_numpy"])
    for name, array in model["made"].items():
        weights[name] = mx.nd.array(array, dtype="float32" if array.dtype == np.float16 else array.dtype)
    symbols: Dict[str, Any] = {}

    def run(feed: Dict[str, Any], keys: List[Any]) -> List[Any]:
        inputs = {name: mx.nd.zeros(shape) for name, shape in model["inputs"].items() if name not in feed}
        inputs.update({name: mx.nd.array(array, dtype=array.dtype) for name, array in feed.items()})
        try:
            if str(keys) not in symbols:
                # MXNet's JSON reader knows no escapes for characters outside ASCII.
                text = json.dumps(dict(document, heads=follow(moved, keys)), ensure_ascii=False)
                symbols[str(keys)] = mx.sym.load_json(text)
            outputs = bind(symbols[str(keys)], dict(weights, **inputs)).forward(is_train=False)
            return [output.asnumpy() for output in outputs]
        except mx.MXNetError as error:
            lines = [line.strip() for line in str(error).split("Stack trace")[0].splitlines()]
            cause = " ".join(line for line in lines if not line.startswith(("Traceback", "File", "[bt]")))
            raise RuntimeError(cause) from None

    return run
