"""Cases, and running them in the real Keras."""

import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from onnxport._process import workers
from onnxport._process.envs.store import require
from onnxport.testing import Fixture
from onnxport_keras.reference import WORKER
from tests.support.recording import digest

RECORDER = Path(__file__).parent / "worker" / "recording.py"
SIZES = ({"batch": 3, "h": 7, "w": 8, "seq": 5, "other": 3}, {"batch": 2, "h": 10, "w": 9, "seq": 6, "other": 4})
"""Each case runs twice, with these sizes for its dynamic axes."""

THEANO_1, TENSORFLOW_1 = "1.2.2:theano", "1.2.2"
THEANO_2, KERAS_2, TF_KERAS, KERAS_3 = "2.2.4:theano", "2.2.4", "tf_keras", "newest.keras"
KERAS_1 = (THEANO_1, TENSORFLOW_1)
MODERN = (TF_KERAS, KERAS_3)
SINCE_2 = (KERAS_2, *MODERN)
EVERY_3 = ("3.3.3.keras", "3.7.0.keras", "3.9.2.keras", "3.15.1.keras", KERAS_3)
"""A target is a release, then perhaps `:theano`, then perhaps `.keras` or `.json` for a container other than HDF5."""


def _padded(rng, shape):
    values = rng.standard_normal(shape)
    values[rng.random(shape[:2]) < 0.4] = 0
    values[:, 2] = rng.standard_normal(values[:, 2].shape)
    return values


def _ids(rng, shape):
    values = rng.integers(1, 7, shape) * (rng.random(shape) < 0.6)
    values[:, min(2, shape[1] - 1)] = 3
    return values


VALUES = {"ids": _ids, "padded": _padded, "positive": lambda rng, shape: rng.uniform(0.2, 2, shape)}
"""What an input holds, by its name without digits. Any other input is normally distributed."""


@dataclass(frozen=True)
class Case:
    name: str
    expression: str
    """Python that gives a tensor, a list of them, or a model. `worker/recording.py` has what it can use."""
    inputs: str = "x=batch,4,3"
    targets: tuple[str, ...] = SINCE_2
    least_opset: int = 9
    tolerance: float = 1e-5

    def each(self):
        return [replace(self, name=f"{self.name} in {target}", targets=(target,)) for target in self.targets]

    def specs(self):
        for text in self.inputs.split():
            name, _, rest = text.partition("=")
            dims, _, dtype = rest.partition(":")
            yield name, dims.split(","), dtype or "float32"

    def feeds(self):
        feeds = [{} for _ in SIZES]
        for run, (feed, sizes) in enumerate(zip(feeds, SIZES, strict=True)):
            for name, dims, dtype in self.specs():
                rng = np.random.default_rng([zlib.crc32(name.encode()), run])
                draw = VALUES.get(name.rstrip("0123456789"), np.random.Generator.standard_normal)
                values = draw(rng, [sizes.get(dim) or int(dim) for dim in dims])
                feed[name] = values.astype(np.float16).astype(dtype)  # round values compress well
        return feeds

    def request(self):
        inputs = [(name, [int(n) if n.isdigit() else None for n in dims], dtype) for name, dims, dtype in self.specs()]
        return {"expression": self.expression, "inputs": inputs, "feeds": self.feeds()}

    def digest(self):
        return digest(self.request(), self.targets, self.least_opset, self.tolerance)

    def fixture(self, reply):
        files = {name: content.tobytes() for name, content in reply["files"].items()}
        options = dict(zip(("source", "weights"), files, strict=False))
        return Fixture(self.name, files, options, reply["runs"], self.least_opset, self.tolerance)


def run_cases(cases):
    """The reply for each case: its files and runs, or the text of Keras's error. Each release runs once."""
    groups = defaultdict(list)
    for case in cases:
        (target,) = case.targets
        container = next((end for end in (".keras", ".json") if target.endswith(end)), ".h5")
        release, _, backend = target.removesuffix(container).partition(":")
        groups[release, backend or "tensorflow"].append((case, case.request() | {"container": container}))

    def run(key):
        requests = [request for _, request in groups[key]]
        settings = {"release": key[0], "backend": key[1], "product": str(WORKER.parent), "cases": requests}
        return zip((case for case, _ in groups[key]), workers.call(require("keras"), RECORDER, settings), strict=True)

    with ThreadPoolExecutor(2) as pool:
        replies = dict(pair for pairs in pool.map(run, groups) for pair in pairs)
    return [replies[case] for case in cases]
