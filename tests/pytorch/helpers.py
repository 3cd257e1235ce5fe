"""Tiny models, and checks of an exported file that do not rely on onnxport's own verification."""

import inspect
from pathlib import Path

import onnx
import torch
from torch import nn

import onnxport
from onnxport._formats.metadata import read_metadata
from tests.support.running import assert_computes, codes

OUT = "out.onnx"
IMAGES = "batch,3,8,8"


class Net(nn.Module):
    def __init__(self, num_classes=5):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout())
        self.head = nn.Linear(4, num_classes)

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))


NET = "import torch\nfrom torch import nn\n\n" + inspect.getsource(Net)
"""`Net` as the text of a file."""


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(source, inputs=(), **options):
    report = onnxport.export(source, OUT, inputs=inputs, **options)
    assert report.ok, report.problems
    return report


def refused(status, code, source, inputs=(), **options):
    """The text of all the problems."""
    report = onnxport.export(source, OUT, inputs=inputs, **options)
    assert (report.status, codes(report.problems)[:1]) == (status, [code]), report.problems
    assert not Path(OUT).exists()
    return "\n".join(problem.message for problem in report.problems)


def assert_agrees(model, *shapes, name="x", output="output"):
    if isinstance(model, nn.Module):
        model.eval()
    inputs = [torch.randn(shape) if isinstance(shape, tuple) else shape for shape in shapes]
    with torch.no_grad():
        assert_computes(OUT, [{"inputs": {name: x.numpy()}, "outputs": {output: model(x).numpy()}} for x in inputs])


def shapes(specs):
    return {spec.name: spec.shape for spec in specs}


def graph():
    return onnx.load(OUT).graph


def metadata():
    return read_metadata(onnx.load(OUT))
