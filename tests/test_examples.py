"""The examples, by the commands in their README."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxport
from onnxport._formats.recording import read_recording
from tests.support.running import assert_computes, cli_json

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPORTS = re.findall(r"^onnxport (export examples/(\w+).*)", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
FRAMEWORKS = [
    "caffe",
    "caffe2",
    pytest.param("chainer", marks=pytest.mark.live("chainer")),
    "cntk",
    "keras",
    "mxnet",
    "pytorch",
]
LABELS = np.load(EXAMPLES / "truth.npy")


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_command_gives_a_verified_classifier(checkout, framework):
    command = next(command for command, folder in EXPORTS if folder == framework)
    code, report = cli_json(*shlex.split(command), cwd=checkout)
    assert (code, report["framework"]) == (0, framework), report
    assert report["verification"]["reference"] == ("recorded" if "--expect" in command else "framework")
    assert report["inputs"] == [{"name": "image", "shape": ["batch", 1, 8, 8], "dtype": "float32"}]
    recording = read_recording(EXAMPLES / framework / "io.npz").runs[0]
    assert_computes(checkout / "digits.onnx", [vars(recording)])
    assert np.count_nonzero(recording.outputs["prob"].argmax(axis=1) == LABELS) >= 15


@pytest.mark.slow
def test_the_unsupported_example_lists_both_layer_types(checkout):
    command = next(command for command, _ in EXPORTS if "unsupported" in command)
    code, report = cli_json(*shlex.split(command), cwd=checkout)
    counts = {problem["op"]: problem["count"] for problem in report["problems"] if "op" in problem}
    assert (code, counts) == (3, {"Python": 1, "ROIWarping": 2})


@pytest.mark.slow
def test_the_manifests_legacy_models_need_no_framework(no_environments):
    report = onnxport.smoke(EXAMPLES / "models.toml", select=["caffe", "cntk", "keras", "mxnet"])
    assert [(model.outcome, model.status) for model in report.models] == [
        *[("passed", "ok")] * 5,
        ("xfailed", "unsupported"),
    ]


def test_the_examples_stay_small():
    assert sum(path.stat().st_size for path in EXAMPLES.rglob("*") if path.is_file()) < 500_000
