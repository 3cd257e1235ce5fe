"""Eager PyTorch as the reference that excuses a difference, or does not."""

import pytest
import torch
from PIL import Image
from torch import nn

import onnxport
from tests.pytorch.random_networks import make_fixtures
from tests.support.running import codes

pytestmark = pytest.mark.slow


class Cancelling(nn.Module):
    """Two nearly equal products are subtracted, so that float32's rounding passes the tolerance."""

    def __init__(self, gain_on_export=1.0):
        super().__init__()
        self.words, self.weight = nn.Parameter(torch.randn(50, 512)), nn.Parameter(torch.randn(512, 64))
        self.near, self.gain = nn.Parameter(self.weight * (1 + 5e-4 * torch.randn(512, 64))), gain_on_export

    def forward(self, ids):
        x = nn.functional.embedding(ids, self.words)
        if torch.onnx.is_in_onnx_export() or torch.compiler.is_exporting():
            return (x.flip(-1) @ self.weight.flip(0) - x.flip(-1) @ self.near.flip(0)) * self.gain
        return x @ self.weight - x @ self.near


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return self.conv(x).relu().mean((2, 3)).softmax(-1)


class Nearest(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.table = nn.Linear(16, 32), nn.Parameter(torch.randn(2000, 32))

    def forward(self, x):
        return torch.cdist(self.project(x), self.table).topk(10, largest=False)


def test_neighbours_that_tie_on_huge_inputs_are_not_blamed():
    torch.manual_seed(58)  # with these weights, no nudge reaches one of the ties
    assert onnxport.export(Nearest(), "a.onnx", inputs="x=batch,16", opset=17).verification.verdict == "agrees"


def test_with_token_ids_the_weights_are_nudged_and_then_left_as_they_were():
    model = Cancelling()
    before = [(parameter.data_ptr(), parameter.clone()) for parameter in model.parameters()]
    report = onnxport.export(model, "a.onnx", inputs="ids=2,8:int64", opset=17).raise_for_status()
    assert codes(report.warnings) == ["noisy_output"]
    for parameter, (address, values) in zip(model.parameters(), before, strict=True):
        assert parameter.data_ptr() == address
        assert torch.equal(parameter, values)
    assert onnxport.export(Cancelling(1.05), "b.onnx", inputs="ids=2,8:int64", opset=17).status == "mismatch"


def test_a_mean_over_a_large_flat_image_may_drift():
    report = onnxport.export(Pooled(), "a.onnx", inputs="x=batch,3,480,640", opset=17)
    assert report.verification.verdict == "agrees"


def test_a_photos_preparation_gives_the_size_of_the_input():
    Image.effect_noise((90, 70), 50).convert("RGB").save("photo.png")
    report = onnxport.export(Pooled(), "a.onnx", images="photo.png", preprocess="torchvision", size=32, opset=17)
    assert report.raise_for_status().inputs[0].shape == ("batch", 3, 32, 32)


def test_random_networks_verify(tmp_path):
    assert [fixture.export(tmp_path, verify="require").status for fixture in make_fixtures(range(3))] == ["ok"] * 3
