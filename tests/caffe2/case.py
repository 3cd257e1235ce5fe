"""A small net with seeded tensors, and turning such nets into fixtures by running them in Caffe2."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from onnxport._process import workers
from onnxport._process.envs.store import require
from onnxport.testing import Fixture
from tests.caffe2.nets import Operator, encode, fill

SIZES = [{"batch": 2, "height": 6, "width": 7}, {"batch": 1, "height": 9, "width": 4}]
STAND_INS = {
    **dict.fromkeys(("CopyCPUToGPU", "CopyGPUToCPU", "CopyOnDeviceLike"), ("Copy", {})),
    "UpsampleNearest": ("ResizeNearest", {"height_scale": 2.0, "width_scale": 2.0}),
}
"""These have only GPU kernels."""


def positive(rng, shape):
    return rng.integers(1, 33, shape).astype(np.float32) / 16


def signed(rng, shape):
    """Sixteenths keep the recordings small."""
    return rng.integers(-32, 33, shape).astype(np.float32) / 16


@dataclass
class Case:
    """A tensor whose name starts with x is an input, and any other is a weight.

    Each is an array, a shape, a pair of a generator and a shape, or an operator that fills it.
    """

    name: str
    nodes: list
    tensors: dict = field(default_factory=dict)
    least_opset: int = 9
    tolerance: float = 1e-5
    outputs: list | None = None
    """By default, every blob whose name starts with y."""
    state: str | None = None

    def __post_init__(self):
        written = [name for node in self.nodes for name in node.outputs]
        self.outputs = self.outputs or list(dict.fromkeys(name for name in written if name[0] == "y"))
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        inputs = {name: tensor for name, tensor in self.tensors.items() if name[0] == "x"}
        self.init = [
            tensor if isinstance(tensor, Operator) else fill(name, _draw(tensor, rng, {}))
            for name, tensor in self.tensors.items()
            if name not in inputs
        ]
        shapes = {name: _shape(tensor) for name, tensor in inputs.items()}
        dynamic = any(isinstance(dim, str) for shape in shapes.values() for dim in shape)
        self.feeds = [{name: _draw(t, rng, sizes) for name, t in inputs.items()} for sizes in SIZES[: 1 + dynamic]]
        self.inputs = [f"{n}={','.join(map(str, s)) or '()'}:{self.feeds[0][n].dtype}" for n, s in shapes.items()]

    def files(self, nodes=None):
        predict = encode(nodes or self.nodes, self.tensors, self.outputs)
        return {"predict_net.pb": predict, "init_net.pb": encode(self.init, name="init")}

    def fixture(self, results=()):
        runs = [{"inputs": feed, "outputs": result} for feed, result in zip(self.feeds, results, strict=False)]
        options = {"predict": "predict_net.pb", "init": "init_net.pb", "inputs": self.inputs, "outputs": self.outputs}
        options |= {"state": self.state} if self.state else {}
        operators = sorted({node.type for node in self.init + self.nodes})
        return Fixture(self.name, self.files(), options, runs, self.least_opset, self.tolerance, operators)

    def request(self):
        files = self.files([_stand_in(node) for node in self.nodes])
        nets = {name.removesuffix("_net.pb"): np.frombuffer(data, np.uint8) for name, data in files.items()}
        return {**nets, "feeds": self.feeds, "outputs": self.outputs}


def case(name, *nodes, least_opset=9, tolerance=1e-5, outputs=None, state=None, **tensors):
    return Case(name, list(nodes), tensors, least_opset, tolerance, outputs, state)


def _stand_in(node):
    if node.type not in STAND_INS:
        return node
    kind, arguments = STAND_INS[node.type]
    return replace(node, type=kind, inputs=node.inputs[:1], arguments=arguments)


def _shape(tensor):
    return tensor.shape if isinstance(tensor, np.ndarray) else tensor[1] if tensor and callable(tensor[0]) else tensor


def _draw(tensor, rng, sizes):
    if isinstance(tensor, np.ndarray):
        return tensor
    generate = tensor[0] if tensor and callable(tensor[0]) else signed
    return np.asarray(generate(rng, tuple(sizes.get(dim, dim) for dim in _shape(tensor))))


def run_in_caffe2(cases):
    """For each case, a fixture or the reason why Caffe2 rejects it."""
    script = Path(__file__).with_name("recording_worker.py")
    try:
        replies = workers.call(require("caffe2"), script, [item.request() for item in cases])
    except workers.WorkerError as error:
        if error.kind != "crash":
            raise
        half = len(cases) // 2
        return run_in_caffe2(cases[:half]) + run_in_caffe2(cases[half:]) if half else [str(error)]
    return [r if isinstance(r, str) else item.fixture(r) for item, r in zip(cases, replies, strict=True)]
