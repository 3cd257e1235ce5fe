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

from .old_operators import restate

RENAMED = {
    "CuDNNBatchNorm": "BatchNorm",
    "MultiBoxPrior": "_contrib_MultiBoxPrior",
    "MultiBoxDetection": "_contrib_MultiBoxDetection",
    "MultiBoxTarget": "_contrib_MultiBoxTarget",
}
PLUGINS = {"WarpCTC": "softmax", "MoonOutput": "identity"}
"""No release has these heads built in, so they are replaced by what they compute outside training."""
HEADS = {
    "Softmax",
    "SoftmaxOutput",
    "SVMOutput",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
}
LABEL = "unused label of node {}"


def version() -> str:
    return str(mx.__version__)


def read_weights(source: Any, widen: bool) -> Dict[str, Any]:
    if source is None:
        return {}
    with open(source, "rb") if isinstance(source, str) else io.BytesIO(source.tobytes()) as file:
        is_npz = file.read(2) == b"PK"
        file.seek(0)
        if is_npz:  # only MXNet 2 reads these itself
            stored = {name: mx.nd.array(array, dtype=array.dtype) for name, array in np.load(file).items()}
        else:
            stored = mx.nd.load(source) if isinstance(source, str) else mx.nd.load_frombuffer(file.read())
    weights = {}
    for name, array in dict(stored).items():
        array = array if array.stype == "default" else array.tostype("default")
        array = array.astype("float32") if widen and array.dtype == np.float16 else array
        weights[name[4:] if name.startswith(("arg:", "aux:")) else name] = array
    return weights


def prepare(model: Dict[str, Any]) -> Dict[str, Any]:
    """The symbol file with nothing that the outputs do not need, and with a label of its own for each head."""
    document = json.loads(model["symbol"])
    used, changes = set(model["used"]), dict(model["changes"])
    nodes = document["nodes"]
    for index, node in enumerate(list(nodes)):
        if index not in used:  # a variable loses its notes too, since its `__shape__` may be the size in training
            nodes[index] = {"op": "null", "name": node["name"], "inputs": []}
            continue
        key = next((key for key in ("param", "attrs", "attr") if key in node), "attrs")
        settings = dict(node.get(key, {}), **{k: str(v) for k, v in changes.get(index, {}).items()})
        settings = {k: v for k, v in settings.items() if not k.startswith(("cudnn_", "pkeep_", "lstm_q_"))}
        op, inputs = RENAMED.get(node["op"], node["op"]), node["inputs"]
        if op == "SoftmaxActivation":
            settings.pop("type", None)
        elif op in PLUGINS:
            op, settings, inputs = PLUGINS[op], {}, inputs[:1]
        elif op in HEADS:
            inputs = [inputs[0], [len(nodes), 0]]
            nodes.append({"op": "null", "name": LABEL.format(index), "inputs": []})
        nodes[index] = restate({"op": op, "name": node["name"], "inputs": inputs, "attrs": settings}, nodes)
    return {"nodes": nodes, "arg_nodes": [], "attrs": document.get("attrs", {})}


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
    document = prepare(model)
    weights = read_weights(model["params"], model["widen"])
    for name, array in model["made"].items():
        weights[name] = mx.nd.array(array, dtype="float32" if array.dtype == np.float16 else array.dtype)
    symbols: Dict[str, Any] = {}

    def run(feed: Dict[str, Any], keys: List[Any]) -> List[Any]:
        inputs = {name: mx.nd.zeros(shape) for name, shape in model["inputs"].items() if name not in feed}
        inputs.update({name: mx.nd.array(array, dtype=array.dtype) for name, array in feed.items()})
        try:
            if str(keys) not in symbols:
                symbols[str(keys)] = mx.sym.load_json(json.dumps(dict(document, heads=keys)))
            outputs = bind(symbols[str(keys)], dict(weights, **inputs)).forward(is_train=False)
            return [output.asnumpy() for output in outputs]
        except mx.MXNetError as error:
            lines = [line.strip() for line in str(error).split("Stack trace")[0].splitlines()]
            cause = " ".join(line for line in lines if not line.startswith(("Traceback", "File", "[bt]")))
            raise RuntimeError(cause) from None

    return run
