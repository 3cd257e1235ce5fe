"""What users stored with an earlier release still opens, with nothing lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.metadata import Metadata, Preprocessing, read_metadata
from onnxport._formats.recording import read_recording
from onnxport._process.envs import store
from onnxport._smoke.manifest import read_manifest

EXAMPLES = Path(__file__).parents[2] / "examples"
STORED = Path(__file__).with_name("stored")


def test_a_recording_verifies_a_new_export(tmp_path):
    (recording,) = read_recording(STORED / "recording.npz").runs
    with np.load(STORED / "recording.npz") as arrays:
        np.testing.assert_equal(recording.inputs, {"image": arrays["in/image"]})
        np.testing.assert_equal(recording.outputs, {"prob": arrays["out/prob"]})
    report = onnxport.export(EXAMPLES / "cntk/digits.model", tmp_path / "new.onnx", expect=STORED / "recording.npz")
    assert report.raise_for_status().verification.reference == "recorded"


def test_a_recording_of_format_2_keeps_its_runs_and_its_origin(tmp_path, no_environments):
    options = {"data": EXAMPLES / "cntk/io.npz", "truth": str(EXAMPLES / "truth.npy")}
    report = onnxport.export(
        EXAMPLES / "cntk/digits.model", tmp_path / "a.onnx", expect=STORED / "recording2.npz", **options
    )
    assert report.raise_for_status().verification.origin == "recorded from CNTK 2.7"
    assert report.verification.inputs[:2] == ["io.npz[0]", "normal values and values from 0 to 1"]
    assert report.accuracy.original == 15 / 16


def test_an_exported_model_keeps_its_origin():
    found = read_metadata(onnx.load(STORED / "digits.onnx"))
    assert (found.framework, found.sources, found.weights) == ("cntk", ["digits.model"], "trained")
    assert onnxport.inspect(STORED / "digits.onnx").ok


def test_every_entry_of_the_metadata():
    assert read_metadata(onnx.load(STORED / "metadata.onnx")) == Metadata(
        framework="caffe",
        sources=["net.prototxt"],
        weights="untrained",
        method="by hand",
        labels=["blue", "green", "red"],
        preprocessing=Preprocessing(
            size=[4, 4], resize=[6], interpolation="nearest", channels="BGR", scale=0.5, mean=[1, 2, 3], std=[2, 4, 8]
        ),
        sizes={"batch": 3},
    )


@pytest.mark.slow
def test_a_task_folder_is_whole_and_answers_as_transformers_did():
    assert onnxport.check(STORED / "task").ok
    answer = onnxport.run(STORED / "task", text="Who wrote a letter to Paris").raise_for_status().answer
    assert {found.label: found.score for found in answer.labels} == pytest.approx(
        {"no": 0.566809, "yes": 0.433191}, 1e-4
    )


def test_every_key_of_a_manifest():
    caffe, caffe2, pytorch = read_manifest(STORED / "models.toml")
    assert (caffe.timeout, caffe.memory, list(caffe.runtimes)) == (300, 4 * 10**9, ["onnxruntime"])
    assert caffe.files() == {9: "digits.opset9.onnx", 13: "digits.opset13.onnx"}
    assert (caffe2.files(), pytorch.files()) == ({None: "caffe2.onnx"}, {17: "pytorch.onnx"})
    assert pytorch.xfail == "it is only read, never run"
    expected = json.loads((STORED / "models.options.json").read_text())
    for model in (caffe, caffe2, pytorch):
        assert json.loads(json.dumps({key: model.options[key] for key in expected[model.name]})) == expected[model.name]


@pytest.mark.slow
def test_a_manifest_runs(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    report = onnxport.smoke(shutil.copy(STORED / "models.toml", tmp_path), select=["caffe"])
    assert [model.outcome for model in report.models] == ["passed", "passed"], report


@pytest.mark.parametrize("path", sorted(STORED.glob("installed-*.json")), ids=lambda path: path.stem)
def test_an_environment_is_still_installed_and_current(path, no_environments):
    name, marker = path.stem.removeprefix("installed-"), json.loads(path.read_text())
    prefix = store.home() / "envs" / name / marker["prefix"]
    store.python_in(prefix).parent.mkdir(parents=True)
    store.python_in(prefix).touch()
    shutil.copy(path, prefix.parent / "installed.json")
    assert store.installed(name) == store.Installed(prefix, marker["version"], marker["contents"])
    assert store.recipe_of(name).contents() == marker["contents"]
