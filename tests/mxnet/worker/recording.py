"""Builds each case in the real MXNet, saves its files, and runs it."""

import os
import tempfile
import zlib

os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_MKLDNN_ENABLED="0", MXNET_USE_MKLDNN_RNN="0")
os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", MXNET_STORAGE_FALLBACK_LOG_VERBOSE="0")

import mxnet as mx
import numpy as np

from . import building, networks


def draw(name, shape):
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith(("_var", "gamma")):
        return 1 + noise / 2
    return noise * (np.sqrt(3 / np.prod(shape[1:])) if len(shape) > 1 else 0.5)


def params_bytes(arrays):
    with tempfile.NamedTemporaryFile() as file:
        mx.nd.save(file.name, arrays)
        return np.fromfile(file.name, np.uint8).tobytes()


def build(case):
    scope = dict(vars(building), **{name: mx.sym.var(name) for name in case["feeds"][0]})
    if case.get("numpy"):
        scope.update({name: scope[name].as_np_ndarray() for name in case["feeds"][0]}, np=mx.sym.np, npx=mx.sym.npx)
    if "seed" in case:
        return networks.grow(case["seed"], scope["x"], [feed["x"].shape for feed in case["feeds"]]), None
    scope["cell"] = eval(case["cell"] or "None", scope)
    return mx.sym.Group([building.plain(x) for x in building.flattened(eval(case["expression"], scope))]), scope["cell"]


def run(symbol, feed, weights):
    """Fills `weights` on the first run."""
    shapes, types = ({name: getattr(array, key) for name, array in feed.items()} for key in ("shape", "dtype"))
    executor = symbol.simple_bind(mx.cpu(), "null", types, **shapes)
    for kind, arrays in (("arg", executor.arg_dict), ("aux", executor.aux_dict)):
        for name, array in arrays.items():
            if name in feed:
                array[:] = feed[name]
            elif "label" not in name:
                array[:] = weights.setdefault(
                    kind + ":" + name, mx.nd.array(draw(name, array.shape), dtype=array.dtype)
                )
    outputs = [output.asnumpy() for output in executor.forward(is_train=False)]
    names = [name[: -len("_output")] if name.endswith("_output") else name for name in symbol.list_outputs()]
    return dict(zip(names, outputs))


def record(case):
    building.SPELLINGS.clear()
    mx.random.seed(0)
    mx.npx.set_np(*[case.get("numpy", False)] * 2)
    with mx.name.NameManager():
        symbol, cell = build(case)
    mx.npx.set_np(case.get("numpy", False), False)
    weights = {}
    results = [run(symbol, feed, weights) for feed in case["feeds"]]
    if cell is not None:  # as `save_rnn_checkpoint` does
        unpacked = cell.unpack_weights({name[4:]: array for name, array in weights.items()})
        weights = {"arg:" + name: array for name, array in unpacked.items()}
    files = {"model-symbol.json": building.saved(symbol), "model-0000.params": params_bytes(weights)}
    return {"files": {name: np.frombuffer(data, np.uint8) for name, data in files.items()}, "results": results}


def main(cases):
    """The files and results of each case, or the text of MXNet's error."""
    replies = []
    for case in cases:
        try:
            replies.append(record(case))
        except Exception as error:
            replies.append(" ".join(str(error).split())[-400:])
    return replies
