"""The eager baseline that `bench` times."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from onnxport.plugin import Job, UnavailableError
from onnxport_pytorch.exporter import PyTorchExporter
from tests.pytorch.helpers import Net

pytestmark = pytest.mark.slow

FEED = {"image": np.ones((2, 3, 8, 8), np.float32)}


def test_the_prepared_call_runs_the_model_for_inference():
    model = Net().train()
    result = PyTorchExporter().load_reference(Job(model=model)).timed(FEED, threads=1, device="cpu")()
    assert model.training
    assert torch.allclose(result, model.eval()(torch.from_numpy(FEED["image"])))


def test_cuda_without_a_device_is_unavailable(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnavailableError, match="no CUDA device"):
        PyTorchExporter().load_reference(Job(model=Net())).timed(FEED, threads=None, device="cuda")


def test_on_cuda_the_timed_call_copies_both_ways_in_full_precision_with_no_nvtx_hooks(monkeypatch):
    """There is no GPU here, so the calls that would reach one are only noted."""
    events = []

    def noting(event):
        return lambda tensor, *_: events.append(event) or tensor

    nvtx = SimpleNamespace(push_range=events.append, pop_range=lambda: events.append("end"))
    monkeypatch.setitem(sys.modules, "nvtx", nvtx)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("wait"))
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, device: self)
    monkeypatch.setattr(torch.Tensor, "to", noting("in"))
    monkeypatch.setattr(torch.Tensor, "cpu", noting("out"))
    model = Net()
    model.features = model.features[:1]
    model.head.register_forward_hook(lambda *_: events.append(f"tf32={torch.backends.cudnn.allow_tf32}"))
    call = PyTorchExporter().load_reference(Job(model=model)).timed(FEED, threads=None, device="cuda")
    marked = ["in", "Net", "features", "features.0", "end", "end", "head", "tf32=False", "end", "end", "out", "wait"]
    assert events[-len(marked) :] == marked
    events.clear()
    call()
    assert events == ["in", "tf32=False", "out", "wait"]
    assert torch.backends.cudnn.allow_tf32
