"""Training scripts as people write them, and the child process that keeps their effects from the caller."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import onnxport
from onnxport_pytorch.child.messages import pack, unpack
from tests.pytorch.helpers import IMAGES, NET, OUT, Net, assert_agrees, exported, refused, shapes
from tests.support.running import codes

pytestmark = pytest.mark.slow

TRAINING = """
optimiser = torch.optim.SGD(model.parameters(), 1)

def train():
    loss = model(torch.randn(4, 3, 8, 8) * 9).sum()
    loss.backward()
    optimiser.step()

train()
for epoch in range(3):
    train()
torch.save(model.state_dict(), "best.pt")
"""


@pytest.fixture
def trained():
    model = Net()
    torch.save(model.state_dict(), "best.pt")
    return model


def test_a_training_script_neither_trains_nor_touches_the_weights(trained):
    Path("train.py").write_text("import plots_that_are_absent\n" + NET + "model = Net()" + TRAINING)
    before = Path("best.pt").read_bytes()
    (note,) = exported("train.py:Net", IMAGES, weights="best.pt", opset=13).warnings
    assert note.code == "code_skipped"
    assert all(reason in note.message for reason in ("plots_that_are_absent", "(trains)", "writes to best.pt"))
    assert Path("best.pt").read_bytes() == before
    assert_agrees(trained, (2, 3, 8, 8))


def test_weights_that_the_script_loads_are_not_moved_by_its_first_step(trained):
    frozen = "\nmodel.requires_grad_(False)"
    Path("train.py").write_text(NET + "model = Net()\nmodel.load_state_dict(torch.load('best.pt'))" + frozen + TRAINING)
    exported("train.py:model", IMAGES, opset=13)
    assert_agrees(trained, (2, 3, 8, 8))


def test_a_constructor_cannot_overwrite_the_weights(trained):
    Path("net.py").write_text(NET + "def make():\n    torch.save(Net().state_dict(), 'best.pt')\n    return Net()")
    before = Path("best.pt").read_bytes()
    assert "writes to best.pt" in refused("invalid", "write_refused", "net.py:make", IMAGES, weights="best.pt")
    assert Path("best.pt").read_bytes() == before


def test_a_required_option_is_asked_for_by_name():
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--classes', type=int, required=True)\n"
    Path("net.py").write_text(parser + "args = p.parse_args()\n" + NET.replace("4, num_classes", "4, args.classes"))
    assert "--arg classes=VALUE" in refused("usage", "missing_option", "net.py:Net", IMAGES)
    assert shapes(exported("net.py:Net", IMAGES, args={"classes": 7}, opset=13, weights="none").outputs) == {
        "output": ("batch", 7)
    }


def test_a_library_that_forward_uses_is_never_faked():
    Path("net.py").write_text("import absent_ops\n" + NET.replace("return self", "return absent_ops.gain * self"))
    assert "pip install absent_ops" in refused("unavailable", "missing_package", "net.py:Net", IMAGES, opset=13)


def test_a_file_in_a_package_that_imports_it():
    Path("zoo").mkdir()
    Path("zoo/__init__.py").write_text("from zoo.small import Net")
    Path("zoo/consts.py").write_text("CLASSES = 3")
    Path("zoo/small.py").write_text("from zoo import consts\n" + NET.replace("=5", "=consts.CLASSES"))
    assert shapes(exported("zoo/small.py:Net", IMAGES, opset=13, weights="none").outputs) == {"output": ("batch", 3)}


def test_a_lightning_checkpoint_supplies_its_hyperparameters():
    Path("net.py").write_text(NET)
    model = Net(num_classes=2)
    saved = {"state_dict": model.state_dict(), "hyper_parameters": {"num_classes": 2, "batch_size": 64}}
    torch.save({**saved, "hparams_name": "kwargs", "pytorch-lightning_version": "2.6.6"}, "last.ckpt")
    exported("net.py:Net", IMAGES, weights="last.ckpt", opset=13)
    assert_agrees(model, (2, 3, 8, 8))


def test_a_checkpoint_that_fails_its_checksum_is_refused(trained):
    Path("net.py").write_text(NET)
    values = trained.head.weight.detach().numpy().tobytes()
    Path("best.pt").write_bytes(Path("best.pt").read_bytes().replace(values, bytes(len(values))))
    assert "checksum" in refused("invalid", "corrupt_file", "net.py:Net", IMAGES, weights="best.pt")


def test_an_exit_in_forward_is_a_failure():
    Path("net.py").write_text("import sys\n" + NET.replace("return self", "sys.exit(0); return self"))
    assert "sys.exit(0)" in refused("invalid", "model_exits", "net.py:Net", IMAGES)


UNRULY = """
import os, sys, torch, layers

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sys.stdout = open(os.devnull, "w")
        os.chdir(os.path.dirname(__file__))

    def forward(self, x):
        return x * layers.GAIN + (1 if torch.compiler.is_exporting() else 0)
"""


@pytest.mark.usefixtures("in_a_child")
def test_a_project_shares_nothing_with_the_caller_and_has_its_fallback_in_the_child(monkeypatch):
    Path("project").mkdir()
    Path("project/net.py").write_text(UNRULY)
    Path("project/layers.py").write_text("GAIN = 20")
    monkeypatch.setitem(sys.modules, "layers", type(sys)("layers of another project"))
    before = os.getcwd(), sys.stdout, list(sys.path)
    report = exported("project/net.py:Net", "batch,2", opset=17, python=sys.executable)
    assert (report.method, codes(report.warnings)) == ("TorchScript", ["other_exporter"])
    assert (os.getcwd(), sys.stdout, sys.path) == before
    assert_agrees(lambda x: x * 20, (3, 2))


@pytest.mark.usefixtures("in_a_child")
def test_a_crash_is_a_report_with_no_litter():
    Path("net.py").write_text("import os, torch\ndef make(): os.abort()")
    assert "PyTorch stopped" in refused("invalid", "framework_failed", "net.py:make", "1,4")
    assert set(os.listdir()) - {"torch-home"} == {"net.py"}


@pytest.mark.usefixtures("in_a_child")
def test_an_interpreter_without_pytorch_is_told_what_it_must_hold():
    import venv

    from onnxport._process.envs.store import python_in

    venv.create("bare", symlinks=os.name != "nt")
    report = onnxport.export("resnet18", OUT, python=python_in(Path("bare")))
    assert report.status == "unavailable"
    assert "pip install torch onnx" in report.problems[0].message


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a mapping has been written to")
def test_mapped_weights_are_passed_by_their_place_in_the_file_until_they_change():
    np.arange(1 << 19, dtype=np.float32).tofile("weights.bin")
    weights = np.asarray(np.memmap("weights.bin", np.float32, "c"))[1000:]
    message = pack(weights)
    assert (message["buffers"], unpack(message)[5]) == ([], 1005)
    weights[5] = -1
    assert unpack(pack(weights))[5] == -1


@pytest.mark.usefixtures("in_a_child")
def test_a_save_that_the_system_refuses_is_reported_as_a_write(trained):
    Path("train.py").write_text(NET + "model = Net()" + TRAINING)
    (note,) = exported("train.py:Net", IMAGES, weights="best.pt", verify="off").warnings
    assert "(writes to " in note.message
    assert "Permission denied" not in note.message
