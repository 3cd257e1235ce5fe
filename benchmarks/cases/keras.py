"""ResNet-50 from `keras.applications`, as TensorFlow 2.15 saves it in HDF5."""

import os
import subprocess
from pathlib import Path

from benchmarks.case import Case, Command
from onnxport._process.envs.store import require

# With unit scales the signal would double in variance at each block, so their last scales are small.
BUILD = """
import tensorflow as tf

tf.keras.utils.set_random_seed(0)
model = tf.keras.applications.ResNet50(weights=None)
for layer in model.layers:
    if layer.name.endswith("_3_bn"):
        layer.gamma.assign(layer.gamma * 0.1)
model.save("model.h5")
"""
PEER = """
import onnx, tensorflow as tf, tf2onnx

tf2onnx.convert.from_keras(tf.keras.models.load_model("model.h5", compile=False), opset=18, output_path="peer.onnx")
onnx.checker.check_model("peer.onnx")
"""
PEER_PACKAGES = "peer-packages"
"""tf2onnx converts the most files with TensorFlow 2.15, which is that of the runtime's environment. It goes here."""


def build(folder: Path) -> None:
    interpreter = require("tensorflow")
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", PEER_PACKAGES, "tf2onnx==1.17.0"]
    for words in (install, ["-c", BUILD]):
        variables = {**os.environ, **interpreter.variables}
        subprocess.run([interpreter.python, *words], cwd=folder, env=variables, check=True)


def peer() -> Command:
    interpreter = require("tensorflow")
    return Command([str(interpreter.python), "-c", PEER], {**interpreter.variables, "PYTHONPATH": PEER_PACKAGES})


CASES = [
    Case(
        name="resnet50-keras",
        build=build,
        weights="model.h5",
        arguments=["model.h5"],
        peer=peer,
        least_speedup=8,
        most_memory=0.3,
    )
]
