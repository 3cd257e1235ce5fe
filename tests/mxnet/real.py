"""Cases, and running them in the real MXNet."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxport._process import workers
from onnxport._process.envs.store import require
from onnxport.testing import Fixture
from tests.support.recording import digest

WORKERS = Path(__file__).parent / "worker"
SIZES = ({"batch": 2, "h": 7, "w": 8, "seq": 4}, {"batch": 3, "h": 10, "w": 9, "seq": 6})
"""Each case runs twice, with these sizes for its dynamic axes."""


def _detections(rng, shape):
    """Rows of a class, a score and corners, which overlap often. Some scores are equal, and some boxes inside out."""
    low = rng.uniform(0, 0.3, (*shape[:-1], 2))
    labels = [rng.integers(0, 3, (*shape[:-1], 1)), rng.integers(-2, 12, (*shape[:-1], 1)) / 12]
    return np.concatenate([*labels, low, low + rng.uniform(-0.05, 0.7, low.shape)], -1)


def _regions(rng, shape):
    low = rng.uniform(0, 6, (shape[0], 2))
    return np.concatenate([rng.integers(0, 2, (shape[0], 1)), low, low + rng.uniform(1, 7, low.shape)], -1)


VALUES = {
    "positive": lambda rng, shape: rng.uniform(0.2, 2, shape),
    "unit": lambda rng, shape: rng.uniform(-0.9, 0.9, shape),
    "halves": lambda rng, shape: rng.integers(-4, 5, shape) / 2,
    "index": lambda rng, shape: rng.integers(-4, 14, shape) / 2,
    "small": lambda rng, shape: rng.integers(0, 2, shape),
    "lengths": lambda rng, shape: rng.integers(1, 5, shape),
    "detections": _detections,
    "regions": _regions,
}
"""What an input holds, by its name without digits. Any other input is normally distributed."""


@dataclass(frozen=True)
class Case:
    name: str
    expression: str
    """Python that gives a symbol or a list of them. `worker/building.py` has what it can use."""
    inputs: str = "x=batch,3,4"
    least_opset: int = 9
    cell: str = ""
    """An expression for a recurrent cell called `cell`, whose weights are then saved gate by gate."""
    tolerance: float = 1e-5
    numpy: bool = False

    def feeds(self):
        feeds = []
        for run, sizes in enumerate(SIZES):
            feed = {}
            for text in self.inputs.split():
                name, _, rest = text.partition("=")
                dims, _, dtype = rest.partition(":")
                shape = [sizes.get(dim) or int(dim) for dim in dims.split(",")]
                rng = np.random.default_rng([zlib.crc32(name.encode()), run])
                values = VALUES.get(name.rstrip("0123456789"), np.random.Generator.standard_normal)(rng, shape)
                feed[name] = values.astype(np.float16).astype(dtype or np.float32)  # round values compress well
            feeds.append(feed)
        return feeds

    def request(self):
        mode = {"numpy": True} if self.numpy else {}
        return {"expression": self.expression, "cell": self.cell, "feeds": self.feeds()} | mode

    def digest(self):
        return digest(self.request(), self.inputs, self.least_opset, self.tolerance)

    def fixture(self, reply):
        files = {name: content.tobytes() for name, content in reply["files"].items()}
        operators = sorted({node["op"] for node in json.loads(files["model-symbol.json"])["nodes"]} - {"null"})
        runs = [{"inputs": feed, "outputs": got} for feed, got in zip(self.feeds(), reply["results"], strict=True)]
        options = {"source": "model-symbol.json", "inputs": self.inputs.split()}
        return Fixture(self.name, files, options, runs, self.least_opset, self.tolerance, operators)


def call(script, request):
    return workers.call(require("mxnet"), WORKERS / f"{script}.py", request)
