"""Random small networks, run in eager PyTorch: `python -m tests.pytorch.random_networks --count 100`."""

import io
import random

import numpy as np
import torch

from onnxport.testing import Fixture
from tests.support.fixtures import survey_main

ACTIVATIONS = ("ReLU", "ReLU6", "GELU", "SiLU", "Tanh", "Sigmoid", "ELU", "Mish", "Softplus", "Hardswish", "LeakyReLU")
WIDTH = 8
IMAGE_LAYERS = (
    *(f"nn.Conv2d({WIDTH}, {WIDTH}, {options})" for options in ("1", "3, padding=1", "3, 2, 1, groups=4")),
    *(f"nn.{name}({WIDTH})" for name in ("BatchNorm2d", "PReLU")),
    *(f"nn.GroupNorm(2, {WIDTH})", f"nn.ConvTranspose2d({WIDTH}, {WIDTH}, 2, 2)", "nn.LocalResponseNorm(3)"),
    *("nn.MaxPool2d(3, 2, 1)", "nn.AvgPool2d(3, 1, 1)", "nn.Upsample(scale_factor=2, mode='bilinear')"),
)
SEQUENCE_LAYERS = (
    *(f"nn.Linear({WIDTH}, {WIDTH})", f"nn.LayerNorm({WIDTH})", f"nn.RMSNorm({WIDTH}, 1e-6)", "nn.Softmax(-1)"),
    f"nn.TransformerEncoderLayer({WIDTH}, 2, 16, batch_first=True)",
)
BEGINNINGS = (
    ("x=batch,3,12,12", f"nn.Conv2d(3, {WIDTH}, 3)", IMAGE_LAYERS, "x.mean((2, 3))"),
    ("x=batch,seq,5", f"nn.Linear(5, {WIDTH})", SEQUENCE_LAYERS, "x.amax(1)"),
    ("x=batch,seq:int64", f"nn.Embedding(50, {WIDTH})", SEQUENCE_LAYERS, "x[:, -1]"),
)
ENDINGS = (
    *("x", "y", "y.softmax(1)", "y.log_softmax(1)", "y.sigmoid()"),
    *("y, y.argmax(1)", "tuple(y.topk(3))", "y, y > 0"),
)
CODE = """import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.head = nn.Sequential({layers}), nn.Linear({width}, 10)

    def forward(self, x):
        x = self.layers(x)
        y = self.head({pooled})
        return {ending}
"""


def fixture_of(seed):
    rng = random.Random(seed)
    inputs, first, choices, pooled = rng.choice(BEGINNINGS)
    activations = [f"nn.{name}()" for name in ACTIVATIONS]
    layers = [first, *(rng.choice(choices if index % 2 else activations) for index in range(rng.randint(2, 9)))]
    code = CODE.format(layers=", ".join(layers), width=WIDTH, pooled=pooled, ending=rng.choice(ENDINGS))
    exec(code, names := {})
    shape = [{"batch": 3, "seq": 6}.get(size) or int(size) for size in inputs[2:].partition(":")[0].split(",")]
    values = np.random.default_rng(seed)
    x = values.integers(0, 50, shape) if "int64" in inputs else values.standard_normal(shape, np.float32)
    torch.manual_seed(seed)
    torch.save((module := names["Net"]().eval()).state_dict(), weights := io.BytesIO())
    with torch.no_grad():
        result = module(torch.from_numpy(x))
    results = result if isinstance(result, tuple) else (result,)
    keys = ("first", "second")[: len(results)]
    outputs = {key: tensor.numpy() for key, tensor in zip(keys, results, strict=True)}
    options = {"source": "net.py:Net", "inputs": [inputs], "outputs": list(keys), "weights": "net.pt"}
    files = {"net.py": code.encode(), "net.pt": weights.getvalue()}
    return Fixture(f"seed {seed}", files, options, [{"inputs": {"x": x}, "outputs": outputs}], tolerance=1e-4)


def make_fixtures(seeds):
    return map(fixture_of, seeds)


if __name__ == "__main__":
    survey_main(make_fixtures)
