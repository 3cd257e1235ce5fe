"""CaffeNet as caffe_translator writes it: 61 million weights, stored one float to a field."""

import math
from pathlib import Path

import numpy as np

from benchmarks.case import Case, Command
from onnxport._process.envs.store import require
from tests.caffe2.nets import encode, fill, op

PEER = """
import onnx
from caffe2.proto import caffe2_pb2
from caffe2.python.onnx.frontend import caffe2_net_to_onnx_model

predict, init = caffe2_pb2.NetDef(), caffe2_pb2.NetDef()
predict.ParseFromString(open("predict_net.pb", "rb").read())
init.ParseFromString(open("init_net.pb", "rb").read())
model = caffe2_net_to_onnx_model(predict, init, {"data": (onnx.TensorProto.FLOAT, (1, 3, 227, 227))})
onnx.checker.check_model(model)
onnx.save(model, "peer.onnx")
"""
WEIGHTS = {
    "conv1": (96, 3, 11, 11),
    "conv2": (256, 48, 5, 5),
    "conv3": (384, 256, 3, 3),
    "conv4": (384, 192, 3, 3),
    "conv5": (256, 192, 3, 3),
    "fc6": (4096, 9216),
    "fc7": (4096, 4096),
    "fc8": (1000, 4096),
}


def layer(kind, source, name, **arguments):
    return [op(kind, f"{source} {name}_w {name}_b", name, **arguments), op("Relu", name, name)]


def caffenet():
    pool = {"kernel": 3, "stride": 2, "pad": 0, "order": "NCHW", "legacy_pad": 3}
    lrn = {"size": 5, "alpha": 1e-4, "beta": 0.75, "bias": 1.0, "order": "NCHW"}
    return [
        *layer("Conv", "data", "conv1", kernel=11, stride=4, pad=0),
        op("MaxPool", "conv1", "pool1", **pool),
        op("LRN", "pool1", "norm1", **lrn),
        *layer("Conv", "norm1", "conv2", kernel=5, pad=2, group=2),
        op("MaxPool", "conv2", "pool2", **pool),
        op("LRN", "pool2", "norm2", **lrn),
        *layer("Conv", "norm2", "conv3", kernel=3, pad=1),
        *layer("Conv", "conv3", "conv4", kernel=3, pad=1, group=2),
        *layer("Conv", "conv4", "conv5", kernel=3, pad=1, group=2),
        op("MaxPool", "conv5", "pool5", **pool),
        *layer("FC", "pool5", "fc6"),
        op("Dropout", "fc6", "fc6 _fc6_mask", ratio=0.5, is_test=1),
        *layer("FC", "fc6", "fc7"),
        op("Dropout", "fc7", "fc7 _fc7_mask", ratio=0.5, is_test=1),
        op("FC", "fc7 fc8_w fc8_b", "fc8"),
        op("Softmax", "fc8", "prob"),
    ]


def build(folder: Path) -> None:
    """He's scaling keeps the signal alive through every layer, so the result depends on the input."""
    rng, fills = np.random.default_rng(0), []
    for name, shape in WEIGHTS.items():
        fills.append(fill(f"{name}_w", rng.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))))
        fills.append(fill(f"{name}_b", rng.standard_normal(shape[0], np.float32) * 0.01))
    names = [node.outputs[0] for node in fills]
    (folder / "predict_net.pb").write_bytes(encode(caffenet(), ["data", *names], ["prob"], "caffenet"))
    (folder / "init_net.pb").write_bytes(encode(fills, name="caffenet_init"))


def peer() -> Command:
    interpreter = require("caffe2")
    return Command([str(interpreter.python), "-c", PEER], interpreter.variables)


CASES = [
    Case(
        name="caffenet-caffe2",
        build=build,
        weights="init_net.pb",
        arguments=["--predict", "predict_net.pb", "--init", "init_net.pb", "--input", "data=batch,3,227,227"],
        peer=peer,
        least_speedup=6,
        least_verified_speedup=2.3,
        most_memory=0.3,
    )
]
