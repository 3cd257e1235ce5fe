"""Time and memory at ten times the nodes and ten times the weights: python -m benchmarks.scaling

Needs `onnxport env install chainer`, and 6 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.case import Command
from benchmarks.export import elsewhere
from benchmarks.measure import measure
from tests.caffe2.nets import encode, fill, op
from tests.cntk.v1_writer import Writer

CHAINER = """
import chainer, chainer.functions as F

class Net(chainer.Chain):
    def forward(self, x):
        for _ in range({count}):
            x = F.tanh(x)
        return x
"""
WIDTH = 7808  # one layer of 244 MB, as large as CaffeNet


def caffe2_chain(folder: Path, count: int) -> list[str]:
    nodes = [op("Tanh", f"t{index}", f"t{index + 1}") for index in range(count)]
    (folder / "predict.pb").write_bytes(encode(nodes, ["t0"], [f"t{count}"]))
    (folder / "init.pb").write_bytes(encode([fill("unused", np.ones(1, np.float32))]))
    return ["--predict", "predict.pb", "--init", "init.pb", "--input", "t0=batch,4"]


def caffe_chain(folder: Path, count: int) -> list[str]:
    layers = (f'layer {{ name: "l{i}" type: "TanH" bottom: "t{i}" top: "t{i + 1}" }}\n' for i in range(count))
    (folder / "net.prototxt").write_text('input: "t0" input_shape { dim: 1 dim: 4 }\n' + "".join(layers))
    return ["net.prototxt", "--weights", "none"]


def cntk_chain(folder: Path, count: int) -> list[str]:
    writer = Writer(18)
    name = writer.input("x", 4)
    for _ in range(count):
        name = writer.node("Tanh", name)
    (folder / "net.model").write_bytes(writer.encode(FeatureNodes=["x"], OutputNodes=[name]))
    return ["net.model"]


def chainer_chain(folder: Path, count: int) -> list[str]:
    (folder / "net.py").write_text(CHAINER.format(count=count))
    return ["net.py:Net", "--input", "x=batch,4"]


def caffe2_layers(folder: Path, count: int) -> list[str]:
    weight, bias = np.full((WIDTH, WIDTH), 0.5, np.float32), np.zeros(WIDTH, np.float32)
    with open(folder / "init.pb", "wb") as file:  # protobuf messages join by concatenation
        for index in range(count):
            file.write(encode([fill(f"w{index}", weight), fill(f"b{index}", bias)]))
    nodes = [op("FC", f"t{i} w{i} b{i}", f"t{i + 1}") for i in range(count)]
    (folder / "predict.pb").write_bytes(encode(nodes, ["t0"], [f"t{count}"]))
    return ["--predict", "predict.pb", "--init", "init.pb", "--input", f"t0=batch,{WIDTH}"]


MODELS = {
    "Caffe2, 2,000 nodes": (caffe2_chain, 2000),
    "Caffe, 2,000 nodes": (caffe_chain, 2000),
    "CNTK, 2,000 nodes": (cntk_chain, 2000),
    "Chainer, 2,000 nodes": (chainer_chain, 2000),
    "Caffe2, 244 MB of weights": (caffe2_layers, 1),
}


def main() -> None:
    print("| Model | As named | Ten times that |\n|---|---|---|")
    for name, (build, count) in MODELS.items():
        costs = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                arguments = elsewhere(build, Path(scratch), count * factor)
                words = [sys.executable, "-m", "onnxport", "export", *arguments, "-o", "out.onnx", "--verify", "off"]
                costs.append(measure(Command(words), Path(scratch)))
        print(f"| {name} | {costs[0]} | {costs[1]} |", flush=True)


if __name__ == "__main__":
    main()
