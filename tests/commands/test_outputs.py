"""No output replaces something that is not ours to replace."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from tests.optimize.models import normal, save
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

DIGITS = Path(__file__).parents[2] / "examples" / "cntk" / "digits.model"


def dense(path, seed=0, width=40):
    text = f"g (float[batch, {width}] x) => (float[batch, {width}] y) {{ y = MatMul(x, w) }}"
    return save(path, text, w=normal(width, width, seed=seed))


def task_folder(path="task", width=40):
    Path(path).mkdir()
    dense(f"{path}/model.onnx", width=width)
    record = {"format": 1, "task": "feature-extraction", "framework": "pytorch", "files": {"model.onnx": ""}}
    Path(path, "onnxport.json").write_text(json.dumps(record))
    return path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(code, call, *args, **options):
    before = contents(), sorted(Path().rglob("*"))
    report = call(*args, **options)
    assert (report.status, codes(report.problems)) == ("usage", [code])
    assert (contents(), sorted(Path().rglob("*"))) == before
    return report.problems[0].message


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("output", ["new/../model.onnx", "a/b/../../model.onnx", "here/model.onnx", "hard.onnx"])
def test_an_input_is_known_by_any_path(output):
    os.link(dense("model.onnx"), "hard.onnx")
    os.symlink(".", "here")
    assert_refused("output_is_input", onnxport.optimize, "model.onnx", output)
    assert_refused("output_is_input", onnxport.run, "model.onnx", save=output)
    assert_refused("output_is_input", onnxport.bench, "model.onnx", trace=output)


def test_a_task_folder_is_known_by_any_path():
    assert_refused("output_is_input", onnxport.optimize, task_folder(), "new/../task")


def test_the_file_behind_a_callable_is_an_input():
    Path("net.py").write_text("import torch")
    assert_refused("output_is_input", onnxport.export, "net.py:Net", "net.py")


def test_a_file_of_another_kind_is_no_earlier_model():
    Path("best.pt").write_text("trained for a week")
    assert_refused("output_not_ours", onnxport.export, DIGITS, "best.pt", verify="off")


def test_a_name_that_the_user_did_not_choose_replaces_only_our_own_file():
    for name in ("digits.onnx", "digits.optimized.onnx", "digits.trace.json", "out.failed.onnx"):
        dense(name)
    assert "-o" in assert_refused("output_not_ours", onnxport.export, DIGITS, verify="off")
    assert_refused("output_not_ours", onnxport.export, DIGITS, "./", verify="off")
    assert_refused("output_not_ours", onnxport.export, DIGITS, "out.onnx", keep_failed=True)
    assert_refused("output_not_ours", onnxport.optimize, "digits.onnx")
    assert_refused("output_not_ours", onnxport.bench, "digits.onnx", profile=True)
    onnxport.export(DIGITS, "digits.onnx", verify="off").raise_for_status()
    onnxport.export(DIGITS, verify="off").raise_for_status()


def test_data_that_only_a_constant_node_reads_belongs_to_the_model():
    model = onnx.load(save("model.onnx", "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"))
    value = onnx.numpy_helper.from_array(normal(64, 64), "w")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.weights", convert_attribute=True)
    assert_refused("output_is_input", onnxport.run, "model.onnx", save="model.weights")
    assert "model.onnx" in assert_refused("output_not_ours", onnxport.run, dense("other.onnx"), save="model.weights")
    assert onnxport.optimize("model.onnx", "out.onnx").before.size_bytes > 64 * 64 * 4


@pytest.mark.parametrize(
    ("keep", "name"), [(os.rename, "v1.onnx"), (shutil.copy, "model.onnx.bak"), (os.rename, "old/model.onnx")]
)
def test_a_renamed_copied_or_moved_model_keeps_its_data(keep, name):
    os.mkdir("old")
    onnxport.optimize(dense("first.onnx"), "model.onnx", external_data=True).raise_for_status()
    keep("model.onnx", name)
    data = Path("model.onnx.data").read_bytes()
    assert_refused("output_not_ours", onnxport.optimize, dense("second.onnx", 1), "model.onnx", external_data=True)
    assert_refused("output_not_ours", onnxport.export, DIGITS, "model.onnx", external_data=True, verify="off")
    onnxport.optimize("second.onnx", "model.onnx").raise_for_status()
    assert Path("model.onnx.data").read_bytes() == data


def test_a_renamed_model_in_a_task_folder_keeps_its_data():
    onnxport.optimize(task_folder(), "small", external_data=True).raise_for_status()
    os.rename("small/model.onnx", "small/v1.onnx")
    assert_refused("output_not_ours", onnxport.optimize, "task", "small", precision="fp16", external_data=True)


@pytest.mark.slow
@pytest.mark.parametrize("by_size", [False, True], ids=["by its digest", "by its size, as 0.2.0 recorded it"])
def test_an_edit_that_keeps_the_size_of_a_large_file_is_seen(by_size):
    onnxport.optimize(task_folder(width=2100), "small").raise_for_status()
    model, record = Path("small/model.onnx"), Path("small/onnxport.json")

    def as_released():
        if by_size:
            files = {"model.onnx": f"size:{model.stat().st_size}"}
            record.write_text(json.dumps(json.loads(record.read_text()) | {"files": files}))

    as_released()
    onnxport.optimize("task", "small").raise_for_status()
    as_released()
    edited = bytearray(model.read_bytes())
    edited[-5] ^= 1
    model.write_bytes(edited)
    os.utime(model, (0, record.stat().st_mtime + 60))
    assert_refused("output_not_ours", onnxport.optimize, "task", "small")


def test_a_replaced_file_keeps_its_mode():
    def write_all():
        onnxport.optimize("model.onnx", "out.onnx", external_data=True).raise_for_status()
        onnxport.optimize("task", "small").raise_for_status()
        onnxport.run("model.onnx", save="io.npz").raise_for_status()

    dense("model.onnx"), task_folder()
    write_all()
    modes = {"out.onnx": 0o600, "out.onnx.data": 0o640, "small": 0o700, "small/model.onnx": 0o400, "io.npz": 0o660}
    for path, bits in modes.items():
        os.chmod(path, bits)
    write_all()
    assert {path: mode(path) for path in modes} == modes


def test_the_new_data_file_of_a_private_model_is_private():
    os.chmod(dense("out.onnx"), 0o600)
    onnxport.optimize(dense("model.onnx"), "out.onnx", external_data=True).raise_for_status()
    assert mode("out.onnx.data") == 0o600


@pytest.mark.slow
def test_a_task_folder_that_does_not_fit_is_named():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [sys.executable, "-Bm", "onnxport", "optimize", task_folder(width=400), "-o", "small"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert done.stderr.startswith("error: small: cannot be written")
    assert os.listdir() == ["task"]


@pytest.mark.slow
def test_a_value_for_an_input_with_a_default_is_used_or_refused():
    text = "g (float[n, 4] x, float[1] gain = {1}) => (float[n, 4] y) { y = Mul(x, gain) }"
    np.savez("data.npz", x=np.ones((1, 4), "f"), gain=np.float32([5]))
    assert onnxport.run(save("model.onnx", text), data="data.npz").arrays["y"].tolist() == [[5] * 4]
    assert "gain" in assert_refused("data_does_not_fit", onnxport.optimize, "model.onnx", data="data.npz")
    onnxport.optimize("model.onnx", "frozen.onnx").raise_for_status()
    assert onnxport.compare("model.onnx", "frozen.onnx", data="data.npz").status == "mismatch"


def test_no_report_or_recording_replaces_a_file_of_another_kind():
    model = dense("model.onnx")
    Path("weights.caffemodel").write_bytes(b"\n\x03net")
    Path("models.toml").write_text(f"[[model]]\nname = 'digits'\nsource = '{DIGITS}'")
    assert_refused("output_not_ours", onnxport.run, model, save="weights.caffemodel")
    assert_refused("output_not_ours", onnxport.bench, model, trace="weights.caffemodel")
    assert_refused("output_not_ours", onnxport.smoke, "models.toml", junit="weights.caffemodel")
    assert_refused("output_not_ours", onnxport.smoke, "models.toml", markdown="weights.caffemodel")
    assert [onnxport.run(model, save="recording.bin").status for _ in range(2)] == ["ok", "ok"]
