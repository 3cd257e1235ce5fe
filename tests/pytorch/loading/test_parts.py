"""Configuration objects, builders and submodules as sources, and checkpoints that do not fit one to one."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from onnxport._exporting.settings_files import with_files_read
from tests.pytorch.helpers import assert_agrees, exported, refused
from tests.support.running import codes

CODE = """
from dataclasses import dataclass, field
import torch
from torch import nn

@dataclass
class Head:
    classes: int = 2

@dataclass
class Settings:
    width: int = 4
    head: Head = field(default_factory=Head)

class Typed(nn.Linear):
    def __init__(self, config: Settings | None = None):
        super().__init__(config.width, config.head.classes)

class Plain(nn.Linear):
    def __init__(self, config):
        super().__init__(config.width, config["head"].classes)

class Defaulted(nn.Linear):
    def __init__(self, config=Settings(width=9)):
        super().__init__(config.width, config.head.classes)

class Experiment:
    def __init__(self, width=4):
        self.width = width

    def get_model(self, classes=2):
        return nn.Linear(self.width, classes)

class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(6, 3), nn.Linear(6, 3)

def build():
    return Twins()

registry = {"small": lambda: nn.Linear(6, 3)}

class Wrapper(nn.Module):
    def __init__(self, has_head=False, has_gain=False):
        super().__init__()
        self.register_buffer("mean", torch.ones(6))
        self.net, self.head = nn.Linear(6, 3), nn.Linear(3, 3) if has_head else nn.Identity()
        if has_gain:
            self.gain = nn.Parameter(torch.ones(()))

    def forward(self, input):
        return self.head(self.net(input - self.mean))
"""
FILES = {
    "small.json": '\ufeff{"width": 6, "head": {"classes": 5}, "epochs": 9}',
    "small.yaml": "width: 6\r\nhead:\r\n  classes: 5\r\nstarted: 2020-01-01\r\n",
    "small.toml": "width = 6\n[head]\nclasses = 5\n",
}
pytestmark = pytest.mark.slow


@pytest.fixture
def linear():
    Path("net.py").write_text(CODE)
    torch.save((layer := nn.Linear(6, 3)).state_dict(), "linear.pt")
    return layer


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Typed", {"config.width": 6, "config.head.classes": 3}),
        ("Plain", {"config.width": 6, "config.head.classes": 3}),
        ("Defaulted", {"config.width": 6, "config.head.classes": 3}),
        ("Typed", {"config": "@small.json", "config.head.classes": 3}),
        ("Plain", {"config": "@small.yaml", "config.head.classes": 3}),
        ("Defaulted", {"config": "@small.toml", "config.head.classes": 3}),
        ("Experiment.get_model", {"width": 6, "classes": 3}),
        ("registry.small", {}),
        ("Twins.decoder", {}),
    ],
)
def test_each_way_to_build_a_model(linear, name, args):
    for file, text in FILES.items():
        Path(file).write_text(text, "utf-8")
    exported(f"net.py:{name}", "batch,6", args=args, weights="linear.pt", verify="off")
    assert_agrees(linear, (5, 6), name="input")


def test_yaml_reads_a_small_number_as_one():
    Path("small.yaml").write_text("eps: 1e-5\nname: '1e-5'")
    assert with_files_read({"config": "@small.yaml"}) == {"config.*": {"eps": 1e-5, "name": "1e-5"}}


@pytest.mark.parametrize("name", ["Typed", "Plain", "Defaulted"])
def test_a_misspelt_field_is_refused(linear, name):
    args = {"config.width": 6, "config.head.clases": 3}
    assert "config.head.clases" in refused("usage", "unused_option", f"net.py:{name}", "1,6", args=args, weights="none")


@pytest.mark.parametrize("text", ["width: [", "- 1", "a: !!python/object/apply:os.system [exit]", "a: &a [*a]"])
def test_a_bad_configuration_file_is_named(linear, text):
    Path("bad.yaml").write_text(text)
    code = "limit_exceeded" if "&" in text else "bad_config"
    refused("invalid", code, "net.py:Plain", "1,6", args={"config": "@bad.yaml"}, weights="none")


@pytest.mark.parametrize("name", ["Twins.decoder", "build.decoder"])
def test_a_part_gets_its_own_weights_of_the_whole(linear, name):
    whole = runpy.run_path("net.py")["Twins"]()
    torch.save({"model": whole.state_dict()}, "whole.pt")
    exported(f"net.py:{name}", "batch,6", weights="whole.pt", verify="off")
    assert_agrees(whole.decoder, (5, 6), name="input")


def test_a_part_does_not_get_its_twins_weights(linear):
    torch.save(linear.state_dict(prefix="encoder."), "half.pt")
    assert "decoder.weight" in refused("invalid", "missing_weights", "net.py:Twins.decoder", "1,6", weights="half.pt")
    assert "Did you mean decoder" in refused("usage", "unknown_model", "net.py:Twins.decodr", "1,6", weights="none")


def test_a_checkpoint_for_the_child_of_a_wrapper(linear):
    exported("net.py:Wrapper", "batch,6", weights="linear.pt", verify="off")
    assert_agrees(lambda x: linear(x - 1), (5, 6), name="input")
    Path("out.onnx").unlink()
    refused("invalid", "missing_weights", "net.py:Wrapper", "1,6", weights="linear.pt", args={"has_head": True})


def test_settings_beside_the_weights_are_named_but_a_weight_is_never_left_out(linear):
    state = runpy.run_path("net.py")["Wrapper"]().state_dict()
    for key, tensor in {"gain": torch.tensor(2.0), "head.weight": torch.ones(3, 3)}.items():
        torch.save({**state, key: tensor}, "more.pt")
        assert key in refused("invalid", "unexpected_weights", "net.py:Wrapper", "1,6", weights="more.pt")
    torch.save({**state, "side": torch.tensor(32), "net.total_ops": torch.zeros(1)}, "more.pt")
    report = exported("net.py:Wrapper", "1,6", weights="more.pt", verify="off")
    assert "side" in report.warnings[codes(report.warnings).index("other_weights")].message


def test_relative_imports_need_no_init_file():
    Path("project/models").mkdir(parents=True)
    Path("project/sizes.py").write_text("WIDTH = 6")
    Path("project/models/blocks.py").write_text("from torch.nn import Linear")
    text = "import torch\nfrom ..sizes import WIDTH\nfrom .blocks import Linear\ndef build(): return Linear(WIDTH, 3)"
    Path("project/models/net.py").write_text(text)
    assert exported("project/models/net.py:build", "batch,6", weights="none").outputs[0].shape == ("batch", 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_module_in_16_bits_takes_float32_inputs(dtype):
    model = nn.Linear(6, 3).to(dtype)
    assert "weights_widened" in codes(exported(model, "batch,6:float32").warnings)
    assert model.weight.dtype == dtype
    assert_agrees(model.float(), (5, 6), name="input")
