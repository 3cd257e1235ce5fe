"""Recording a manifest's models, guarding shipped files, and the summary."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.recording import read_recording
from tests.optimize.models import save
from tests.support.folders import EXAMPLES
from tests.support.running import codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("digits")]


@pytest.fixture
def digits(empty_folder):
    shutil.copytree(EXAMPLES / "cntk", ".", dirs_exist_ok=True)
    with np.load("io.npz") as recorded:
        np.savez("val.npz", image=recorded["in/image"], y=recorded["out/prob"].argmax(1))


def smoke(*models, defaults="", **options):
    tables = "".join(f"[[model]]\nname = 'm{n}'\n{text.replace('; ', chr(10))}\n" for n, text in enumerate(models))
    Path("models.toml").write_text(f"[defaults]\n{defaults}\n{tables}")
    return onnxport.smoke("models.toml", jobs=2, **options)


def results(report):
    return [model.evidence or codes(model.problems)[0] for model in report.models]


def spoil(path):
    model = onnx.load(path)
    weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.05, weight.name))
    onnx.save(model, path)


@pytest.mark.live("cntk")
def test_record_and_then_run_without_the_framework(monkeypatch):
    onnxport.export("digits.model", "shipped.onnx", verify="off").raise_for_status()
    theirs = Path("io.npz").read_bytes()
    models = (
        "source = 'shipped.onnx'; expect = 'new/a.npz'; data = 'val.npz'; truth = 'y'; max-accuracy-drop = 0",
        "source = 'digits.model'; expect = 'new/a.npz'; opsets = [11, 18]; data = 'val.npz'; truth = 'y'",
        "source = 'digits.model'",
        "source = 'digits.model'; expect = 'io.npz'",
    )
    for _ in range(2):
        report = smoke(*models, record=True).raise_for_status()
    assert codes(report.warnings) == ["not_recorded"]
    assert Path("io.npz").read_bytes() == theirs
    assert read_recording("models.recordings/m2.npz").source == "CNTK 2.7"
    monkeypatch.setenv("ONNXPORT_HOME", "none")
    report = smoke(*models, defaults="verify = 'require'")
    assert results(report) == ["verified"] * 4
    assert report.models[0].exports[0]["accuracy"]["original"] == 1


def test_record_needs_the_framework(no_environments):
    assert smoke("source = 'digits.model'", record=True).exit_code == 5
    assert not Path("models.recordings").exists()


def test_a_shipped_file_is_checked_and_compared_where_it_lies(no_environments):
    for name in ("m0.onnx", "wrong.onnx", "cut.onnx"):
        onnxport.export("digits.model", name, verify="off").raise_for_status()
    spoil("wrong.onnx")
    Path("cut.onnx").write_bytes(Path("cut.onnx").read_bytes()[:900])
    before = Path("m0.onnx").read_bytes()
    report = smoke(
        *(f"source = '{name}.onnx'; expect = 'io.npz'" for name in ("m0", "wrong", "cut")),
        "source = 'm0.onnx'; verify = 'require'",
        "source = 'm0.onnx'; portable = true",
        defaults="opsets = [11, 18]",
        out_dir=".",
    )
    assert results(report) == ["verified", "mismatch", "truncated_file", "no_reference", "unused_option"]
    assert Path("m0.onnx").read_bytes() == before


def test_a_task_folder_is_checked_and_never_counts_as_verified(no_environments):
    shutil.copytree(Path(__file__).parents[1] / "compatibility/stored/task", "task")
    shutil.copytree("task", "broken")
    Path("broken/tokenizer.json").unlink()
    models = ("'task'", "'broken'", "'task'; verify = 'require'", "'task'; expect = 'io.npz'")
    report = smoke(*(f"source = {text}" for text in models))
    assert results(report) == ["unverified", "missing_file", "no_reference", "unused_option"]


def test_the_kept_file_may_be_the_guarded_one_but_not_a_strangers(no_environments):
    models = ("source = 'onnx/m1.onnx'; expect = 'io.npz'", "source = 'digits.model'")
    for _ in range(2):
        assert results(smoke(*models, out_dir="onnx")) == ["verified", "unverified"]
    save("onnx/m1.onnx", "g (float[1] x) => (float[1] y) { y = Relu (x) }")
    assert codes(smoke(*models, out_dir="onnx").problems) == ["output_not_ours"]


def test_the_summary_counts_each_kind_of_evidence_apart(no_environments):
    onnxport.export("digits.model", "a.onnx").raise_for_status()
    onnxport.run("a.onnx", save="self.npz").raise_for_status()
    report = smoke(
        "source = 'digits.model'; expect = 'io.npz'",
        "source = 'a.onnx'; expect = 'self.npz'",
        "source = 'digits.model'",
        "source = 'a.onnx'",
        markdown="summary.md",
    )
    assert results(report) == ["verified", "unchanged", "unverified", "unverified"]
    title, _, _, _, first, second, *_ = Path("summary.md").read_text().splitlines()
    assert title.endswith("1 verified, 1 unchanged, 2 not verified")
    _, result, source, inputs, outputs, size, reference, error, *_ = first.strip("| ").split(" | ")
    assert (result, source, reference) == ("verified", "digits.model<br>cntk", "io.npz")
    assert (inputs.split()[0], outputs.split()[0], size.split()[1]) == ("image", "prob", "kB")
    assert 0 <= float(error) < 1e-4
    assert "recorded from an ONNX file" in second


def test_the_accuracy_of_an_optimised_model_is_gated(no_environments):
    model = "source = 'digits.model'; precision = 'fp16'; data = 'val.npz'; truth = 'y'; max-accuracy-drop = 0"
    found = smoke(model).raise_for_status().models[0].exports[0]["accuracy"]
    assert (found["samples"], found["original"], found["max_drop"]) == (16, 1, 0)
