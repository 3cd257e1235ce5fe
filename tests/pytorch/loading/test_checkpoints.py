"""Checkpoints as people save them."""

import argparse
import collections
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from onnxport.plugin import Job
from onnxport_pytorch.loading.weights import build_with_weights
from tests.pytorch.helpers import IMAGES, NET, Net, assert_agrees, exported, metadata, refused
from tests.support.running import codes

pytestmark = pytest.mark.slow

FILE = "weights.bin"
QUICK = {"weights": FILE, "opset": 13, "verify": "off"}


@pytest.fixture(autouse=True)
def net_file(own_folder):
    Path("net.py").write_text(NET)


@pytest.fixture
def model():
    trained = Net()
    trained(torch.randn(4, 3, 8, 8))  # moves the running statistics
    return trained


def prefixed(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


def save_on_gpu(state):
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(state, FILE)


BOOKKEEPING = {
    "args": argparse.Namespace(rate=0.1, folder=Path("runs")),
    "best": np.float64(0.9),
    "losses": np.arange(3.0),
    "history": collections.defaultdict(list, loss=[1.0]),
    "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}},
}
SAVERS = {
    "bare": lambda state: torch.save(state, FILE),
    "old format": lambda state: torch.save(state, FILE, _use_new_zipfile_serialization=False),
    "state_dict": lambda state: torch.save({"state_dict": state, "epoch": 3}, FILE),
    "model": lambda state: torch.save({"model": state, **BOOKKEEPING}, FILE),
    "DataParallel": lambda state: torch.save(prefixed(state, "module."), FILE),
    "parallel part": lambda state: torch.save({k.replace("es.", "es.module."): v for k, v in state.items()}, FILE),
    "compiled": lambda state: torch.save(prefixed(state, "_orig_mod.module."), FILE),
    "Lightning": lambda state: torch.save({"state_dict": prefixed(state, "backbone.")}, FILE),
    "no counters": lambda state: torch.save({k: v for k, v in state.items() if "tracked" not in k}, FILE),
    "float64": lambda state: torch.save({key: tensor.double() for key, tensor in state.items()}, FILE),
    "GPU": save_on_gpu,
    "safetensors": lambda state: save_file(state, FILE),
}


@pytest.mark.quick
@pytest.mark.parametrize("style", SAVERS)
def test_a_checkpoint_is_loaded_whole(style, model):
    SAVERS[style](model.state_dict())
    assert not exported("net.py:Net", IMAGES, **QUICK).warnings
    assert_agrees(model, (2, 3, 8, 8))
    assert (metadata().weights, metadata().sources) == ("trained", ["net.py", FILE])


def parameters_of(model):
    return {name: tensor.detach() for name, tensor in model.named_parameters()}


@pytest.mark.parametrize(
    ("pack", "key"),
    [
        (lambda plain, ema: {"model_ema": ema.state_dict(), "model": plain.state_dict()}, "model_ema"),
        (lambda plain, ema: {"state_dict": plain.state_dict(), "ema": {"shadow": parameters_of(ema)}}, "ema"),
        (lambda plain, ema: plain.state_dict() | prefixed(ema.state_dict(), "ema."), "ema"),
        (
            lambda plain, ema: prefixed(plain.state_dict(), "student.") | prefixed(ema.state_dict(), "teacher."),
            "teacher",
        ),
        (lambda plain, ema: {"model": plain.state_dict(), "ema": {"shadow": [*parameters_of(ema).values()]}}, "ema"),
        (
            lambda plain, ema: (
                plain.state_dict() | {f"ema.{k.replace('.', '')}": v for k, v in parameters_of(ema).items()}
            ),
            "ema",
        ),
        (lambda plain, ema: [plain.state_dict(), 7, ema.state_dict()], "2"),
    ],
    ids=[
        "two state dicts",
        "parameters alone",
        "beside the plain keys",
        "two prefixes",
        "list",
        "no dots",
        "in a list",
    ],
)
def test_plain_and_averaged_weights_are_a_question_that_a_key_answers(model, pack, key):
    averaged = Net()
    averaged.load_state_dict(dict(model.named_buffers()), strict=False)
    torch.save(pack(model, averaged), FILE)
    assert f"--weights {FILE}:{key}" in refused("usage", "ambiguous_weights", "net.py:Net", IMAGES, **QUICK)
    refused("usage", "unknown_key", "net.py:Net", IMAGES, **QUICK | {"weights": f"{FILE}:emma"})
    exported("net.py:Net", IMAGES, **QUICK | {"weights": f"{FILE}:{key}"})
    assert_agrees(averaged, (2, 3, 8, 8))


def test_a_pickled_model_beside_its_average_is_a_question(model):
    torch.save({"model": model, "ema": (averaged := Net())}, FILE)
    refused("usage", "ambiguous_weights", FILE, IMAGES, trust_pickle=True, opset=13)
    exported(FILE, IMAGES, trust_pickle=True, weights=f"{FILE}:ema", opset=13)
    assert_agrees(averaged, (2, 3, 8, 8))


def test_weights_beside_the_model_s_are_reported(model):
    torch.save({**prefixed(model.state_dict(), "model."), "loss.weight": torch.ones(5)}, FILE)
    assert codes(exported("net.py:Net", IMAGES, **QUICK).warnings) == ["other_weights"]


def test_two_sets_of_weights_that_are_equal_are_no_question(model):
    torch.save(prefixed(model.state_dict(), "teacher.") | prefixed(model.state_dict(), "student."), FILE)
    exported("net.py:Net", IMAGES, **QUICK)
    assert_agrees(model, (2, 3, 8, 8))


@pytest.mark.quick
def test_missing_extra_and_misshapen_keys_are_all_listed(model):
    state = {**model.state_dict(), "spare.weight": torch.ones(1), "features.0.weight": torch.ones(4, 1, 3, 3)}
    del state["head.bias"]
    torch.save(state, FILE)
    text = refused("invalid", "missing_weights", "net.py:Net", IMAGES, **QUICK)
    assert all(part in text for part in ("head.bias", "spare.weight", "features.0.weight is [4, 1, 3, 3]"))
    assert "num_classes" not in text


def test_a_head_of_another_size_names_the_argument_that_fits():
    torch.save(Net(7).state_dict(), FILE)
    assert "--arg num_classes=7" in refused("invalid", "misshapen_weights", "net.py:Net", IMAGES, **QUICK)
    assert exported("net.py:Net", IMAGES, args={"num_classes": 7}, **QUICK).outputs[0].shape == ("batch", 7)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_runs_only_when_trusted(zipped, model):
    torch.save({"model": model.state_dict(), "extra": MakesAFolder()}, FILE, _use_new_zipfile_serialization=zipped)
    text = refused("usage", "untrusted_pickle", "net.py:Net", IMAGES, **QUICK)
    assert "mkdir" in text
    assert not Path("ran").exists()
    exported("net.py:Net", IMAGES, trust_pickle=True, **QUICK)
    assert Path("ran").exists()


@pytest.mark.parametrize("style", ["bare", "old format", "safetensors"])
def test_a_checkpoint_that_is_cut_short_is_called_so(style, model):
    SAVERS[style](model.state_dict())
    Path(FILE).write_bytes(Path(FILE).read_bytes()[:-200])
    refused("invalid", "corrupt_file", "net.py:Net", IMAGES, **QUICK)


@pytest.mark.parametrize(
    ("content", "code"),
    [(b"", "empty_file"), (b"version https://git-lfs.github.com/spec/v1\n", "lfs_pointer"), (b"x", "not_a_checkpoint")],
)
def test_what_is_no_checkpoint_is_named(content, code):
    Path(FILE).write_bytes(content)
    refused("invalid", code, "net.py:Net", IMAGES, **QUICK)


def test_a_checkpoint_without_tensors_is_refused():
    torch.save({"epoch": 3}, FILE)
    refused("invalid", "no_weights", "net.py:Net", IMAGES, **QUICK)


class Unsaved(nn.Module):
    """Holds tensors that are in no checkpoint, and two names for one weight."""

    def __init__(self, derived):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("ramp", torch.arange(3.0), persistent=False)
        self.offset = torch.ones_like(self.first.bias) if derived else torch.ones(3)

    def forward(self, x):
        return self.second(self.first(x)) * self.ramp + self.offset


@pytest.mark.parametrize(("derived", "builds"), [(False, 1), (True, 2)])
def test_building_without_memory_keeps_what_no_checkpoint_holds(derived, builds):
    original, x = Unsaved(derived), torch.randn(2, 3)
    state = {key: tensor for key, tensor in original.state_dict().items() if key != "second.weight"}
    build = mock.Mock(side_effect=lambda: Unsaved(derived))
    loaded = build_with_weights(Job(weights=FILE), build, state)
    assert torch.equal(loaded(x), original(x))
    assert loaded.second.weight is loaded.first.weight
    assert loaded.first.weight.data_ptr() == state["first.weight"].data_ptr()
    assert build.call_count == builds
