"""The user's own code, and whole models in files."""

import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import onnxport
from tests.pytorch.helpers import IMAGES, NET, OUT, Net, assert_agrees, exported, graph, metadata, refused, shapes
from tests.pytorch.loading.test_checkpoints import MakesAFolder
from tests.pytorch.tracing.test_traps import Branch
from tests.support.running import cli_json, codes

pytestmark = pytest.mark.slow

EXAMPLE = torch.ones(2, 3, 8, 8)


def test_the_command_exports_a_file_and_prints_only_its_report():
    Path("my net.py").write_text(NET + "print('chatter')\n")
    code, report = cli_json("export", "my net.py:Net", "--arg", "num_classes=2", "--input", IMAGES, "--weights", "none")
    assert (code, report["method"], report["verification"]["reference"]) == (0, "dynamo", "framework")
    assert codes(report["warnings"]) == ["untrained_weights"]
    assert sorted(path.name for path in Path().iterdir() if path.is_file()) == ["Net.onnx", "my net.py"]


def test_a_package_in_the_current_folder_is_found_and_its_weights_are_seeded():
    Path("zoo_for_test").mkdir()
    Path("zoo_for_test/small.py").write_text(NET)
    exported("zoo_for_test.small:Net", IMAGES, opset=13, weights="none")
    first, state = Path(OUT).read_bytes(), torch.get_rng_state()
    assert metadata().weights == "untrained"
    exported("zoo_for_test.small:Net", IMAGES, opset=13, weights="none")
    assert Path(OUT).read_bytes() == first
    assert torch.equal(torch.get_rng_state(), state)


def test_a_file_as_windows_saves_it_can_import_its_neighbour_during_forward():
    Path("códe").mkdir()
    Path("códe/neighbour_for_test.py").write_text("SCALE = 3")
    code = NET.replace("return self", "from neighbour_for_test import SCALE\n        return SCALE * self")
    Path("códe/net.py").write_text(code, encoding="utf-8-sig", newline="\r\n")
    exported("códe/net.py:Net", IMAGES, opset=13, weights="none")
    assert sorted(path.name for path in Path("códe").iterdir()) == ["neighbour_for_test.py", "net.py"]


@pytest.mark.parametrize(
    ("code", "source", "status", "problem", "advice"),
    [
        (NET, "net.py:Nett", "usage", "unknown_model", "Did you mean Net?"),
        (NET, "net.py", "usage", "no_callable", "net.py:Net"),
        (NET, "nett.py:Net", "invalid", "missing_file", "Did you mean net.py?"),
        (NET, "no.such.module:Net", "usage", "unknown_model", "package.module:callable"),
        ("import torch\ndef make(): return 3", "net.py:make", "usage", "not_a_module", "gives a int"),
        ("import torch\ndef make(width): ...", "net.py:make", "usage", "bad_arg", "width"),
        ("import torch\ndef make(): 1 / 0", "net.py:make", "invalid", "build_failed", "ZeroDivisionError"),
        ("import torch\nfrom absent_one import make", "net.py:make", "unavailable", "missing_package", "absent_one"),
        ("import sys, torch\nmake = sys.exit(2)", "net.py:make", "invalid", "import_failed", "SystemExit"),
        ("import torch\ndef (", "net.py:make", "invalid", "import_failed", "SyntaxError"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_faulty_code_is_explained(code, source, status, problem, advice):
    Path("net.py").write_text(code)
    assert advice in refused(status, problem, source, IMAGES, framework="pytorch")


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
def test_wrappers_are_taken_off(wrap):
    exported(wrap(Net()), IMAGES, opset=13)
    assert graph().node[-1].name == "head"


def test_weights_for_a_live_model_leave_the_caller_s_alone():
    mine, other = Net(), Net()
    before = mine.head.weight.clone()
    torch.save(other.state_dict(), "other.pt")
    exported(mine, IMAGES, weights="other.pt", opset=13)
    assert_agrees(other, (2, 3, 8, 8))
    assert torch.equal(mine.head.weight, before)


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("make", [torch.jit.script, lambda model: torch.jit.trace(model.eval(), EXAMPLE)])
def test_a_torchscript_file_is_known_by_its_content(make, opset):
    model = Net()
    make(model).save("model.bin")
    report = exported("model.bin", IMAGES, opset=opset)
    assert (report.method, shapes(report.outputs)) == ("TorchScript", {"output": ("batch", 5)})
    assert_agrees(model, (3, 3, 8, 8))


class Keyed(nn.Module):
    def forward(self, x):
        return {"twice": x * 2, "less": x - 1}


def test_a_scripted_file_keeps_its_branches_and_keys():
    torch.jit.script(nn.Sequential(Branch(), Keyed())).save("model.pt")
    assert [spec.name for spec in exported("model.pt", "batch,3").outputs] == ["twice", "less"]
    assert "If" in [node.op_type for node in graph().node]


def save_program(model, **options):
    torch.export.save(torch.export.export(model, (EXAMPLE,), **options), "model.pt2")


@pytest.mark.parametrize("opset", [13, 18])
def test_a_program_knows_its_inputs_and_gets_readable_axes(opset):
    model = Net().eval()
    save_program(model, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    Path("model.pt2").rename("model.bin")
    report = exported("model.bin", opset=opset)
    assert shapes(report.inputs) == {"x": ("batch", 3, 8, 8)}
    assert_agrees(model, (3, 3, 8, 8))
    assert "head.weight" in [tensor.name for tensor in graph().initializer]


def test_an_axis_that_a_program_fixed_is_not_silently_ignored():
    save_program(Net().eval())
    assert "dynamic_shapes" in refused("usage", "bad_input", "model.pt2", IMAGES, verify="off")


def test_a_program_in_training_mode_is_refused():
    save_program(Net().train())
    refused("unsupported", "training_mode", "model.pt2", verify="off")


def test_a_pickle_inside_a_program_does_not_run():
    save_program(Net().eval())
    torch.save(MakesAFolder(), "inputs.pt")
    with zipfile.ZipFile("model.pt2") as good, zipfile.ZipFile("other.pt2", "w") as other:
        for name in good.namelist():
            other.writestr(name, Path("inputs.pt").read_bytes() if "sample_inputs" in name else good.read(name))
    refused("usage", "untrusted_pickle", "other.pt2")
    assert not Path("ran").exists()


def test_a_pickled_module_needs_trust():
    model = Net()
    torch.save(nn.DataParallel(model), "model.pt")
    assert "--trust-pickle" in refused("usage", "untrusted_pickle", "model.pt", IMAGES)
    exported("model.pt", IMAGES, trust_pickle=True, opset=13)
    assert_agrees(model, (3, 3, 8, 8))


def test_a_bare_checkpoint_is_told_how_to_name_its_architecture():
    torch.save(Net().state_dict(), "model.pt")
    assert "net.py:Net --weights model.pt" in refused("usage", "weights_only", "model.pt")


def test_inspect_describes_a_model_with_or_without_its_inputs():
    Path("net.py").write_text(NET)
    report = onnxport.inspect("net.py:Net")
    assert report.ok, report.problems
    assert (report.parameters, report.operators["Conv2d"], report.outputs) == (145, 1, [])
    assert shapes(onnxport.inspect("net.py:Net", inputs=IMAGES, opset=13).outputs) == {"output": ("batch", 5)}


def test_without_torch_sources_are_recognised_and_the_install_command_is_given():
    Path("net.py").write_text(NET)
    torch.jit.script(Net()).save("model.bin")
    script = """
import sys, onnxport
sys.modules["torch"] = None
for source in ("vgg16_bn", "timm:resnet18", "hf:gpt2", "net.py:Net", "model.bin"):
    report = onnxport.export(source)
    print(report.framework, report.exit_code, report.problems[0].message)
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.splitlines()
    start = f"pytorch 5 torch is not installed. Run: {shlex.quote(sys.executable)} -m pip install"
    assert lines == [f"{start} 'onnxport[{extra}]'" for extra in ("pytorch", "timm", "hf", "pytorch", "pytorch")]
