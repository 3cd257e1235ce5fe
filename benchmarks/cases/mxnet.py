"""Gluon's ResNet-152, as `HybridBlock.export` saves it."""

import os
import subprocess
from pathlib import Path

from benchmarks.case import Case, Command
from onnxport._process.envs.store import require

# With unit scales the signal would double in variance at each of the 50 blocks, so their last scales are small.
BUILD = """
import mxnet as mx

mx.random.seed(0)
net = mx.gluon.model_zoo.vision.resnet152_v1()
net.initialize(mx.init.MSRAPrelu(factor_type="in", slope=0))
net.hybridize()
net(mx.nd.zeros((1, 3, 32, 32)))
for stage in net.features[4:8]:
    for block in stage:
        block.body[-1].gamma.data()[:] = 0.1
net.export("model")
"""
PEER = """
import mxnet as mx, numpy, onnx

mx.onnx.export_model("model-symbol.json", "model-0000.params", [(1, 3, 224, 224)], [numpy.float32], "peer.onnx")
onnx.checker.check_model(onnx.load("peer.onnx"))
"""
PEER_PACKAGES = "peer-packages"
"""MXNet's exporter needs a newer onnx than its importer, for which the environment is made. It goes in this folder."""


def build(folder: Path) -> None:
    interpreter = require("mxnet")
    for words in (["-m", "pip", "install", "-q", "--no-deps", "--target", PEER_PACKAGES, "onnx==1.8.1"], ["-c", BUILD]):
        subprocess.run(
            [interpreter.python, *words], cwd=folder, env={**os.environ, **interpreter.variables}, check=True
        )


def peer() -> Command:
    interpreter = require("mxnet")
    return Command([str(interpreter.python), "-c", PEER], {**interpreter.variables, "PYTHONPATH": PEER_PACKAGES})


CASES = [
    Case(
        name="resnet152-mxnet",
        build=build,
        weights="model-0000.params",
        arguments=["model-symbol.json", "--input", "data=batch,3,224,224"],
        peer=peer,
        least_speedup=10,
        most_memory=0.3,
        least_verified_speedup=1.5,
    )
]
