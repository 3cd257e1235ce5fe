"""A small classifier, and exporting the nets in the current folder."""

import numpy as np
import onnx

import onnxport
from tests.caffe2.nets import encode, fill, op

SHAPE = "data=batch,3,6,6"


def classifier(prefix="", channels=3, seed=0):
    """The predict and init operators of a net as caffe_translator writes it, with its dummy input."""
    rng = np.random.default_rng(seed)
    shapes = {"conv_w": (4, channels, 3, 3), "conv_b": (4,), "fc_w": (5, 16), "fc_b": (5,)}
    predict = [
        op("Conv", f"data {prefix}conv_w {prefix}conv_b", "conv", kernel=3),
        op("Relu", "conv", "conv"),
        op("MaxPool", "conv", "pool", kernel=3, stride=2, legacy_pad=3),
        op("Dropout", "pool", "pool _mask", is_test=1),
        op("FC", f"pool {prefix}fc_w {prefix}fc_b", "fc"),
        op("Softmax", "fc", "prob"),
    ]
    init = [fill(prefix + name, rng.standard_normal(shape, np.float32) / 4) for name, shape in shapes.items()]
    return predict, [*init, op("ConstantFill", "", "data", shape=[1])]


def save(folder, predict, init=None, outputs=()):
    (folder / "predict_net.pb").write_bytes(encode(predict, outputs=outputs))
    if init is not None:
        (folder / "init_net.pb").write_bytes(encode(init, name="init"))


def export(source=".", **options):
    return onnxport.export(source, "model.onnx", **{"inputs": SHAPE, "verify": "off", **options})


def graph():
    return onnx.load("model.onnx").graph


def failure(report):
    """The status, and the code and message of the first problem."""
    return report.status, report.problems[0].code, report.problems[0].message
