"""The base install's main commands. CI also runs these on Windows, at the oldest dependencies and the newest Python."""

import os
from xml.etree import ElementTree

import pytest

import onnxport
from onnxport._process.envs import store
from onnxport._runtime.ort import Session
from tests.support.running import cli, cli_json, codes

pytestmark = pytest.mark.slow

CNTK = ("../examples/cntk/digits.model", "--expect", "../examples/cntk/io.npz")


def succeeds(*words):
    code, report = cli_json(*words)
    assert (code, report["problems"]) == (0, [])
    return report


def test_from_an_old_model_to_an_answer(work):
    assert succeeds("inspect", CNTK[0], "--layers", "--report", "page.html")["framework"] == "cntk"
    assert "[1, 10]" in (work / "page.html").read_text(encoding="utf-8")
    assert succeeds("export", *CNTK, "-o", "café.onnx")["verification"]["reference"] == "recorded"
    assert succeeds("check", "café.onnx")["files"][0]["runs"] == 3
    succeeds("run", "café.onnx", "--data", CNTK[2], "--save", "io.npz")
    assert [row["status"] for row in succeeds("compare", "café.onnx", "--runtime", "onnxruntime")["runtimes"]] == [
        "matches"
    ]
    succeeds("bench", "café.onnx", "--runtime", "onnxruntime", "--repeats", "2", "--profile")
    assert sorted(os.listdir()) == ["café.onnx", "café.trace.json", "io.npz", "page.html"]


@pytest.mark.parametrize("options", [(), ("--precision", "fp16"), ("--precision", "int8", "--data", CNTK[2])])
def test_optimize_replaces_its_output_and_leaves_nothing_else(work, options):
    onnxport.export(CNTK[0], "net.onnx", verify="off").raise_for_status()
    (work / "small.onnx").write_bytes(b"an earlier output")
    succeeds("optimize", "net.onnx", "-o", "small.onnx", *options)
    assert Session("small.onnx").outputs == ["prob"]
    assert sorted(os.listdir()) == ["net.onnx", "small.onnx"]


def test_smoke_exports_each_file_format(work):
    names = [name for name in os.listdir("../examples") if name in ("caffe", "caffe2", "cntk", "mxnet")]
    selection = [word for name in names for word in ("-k", name)]
    report = succeeds("smoke", "../examples/models.toml", *selection, "--jobs", "2", "--junit", "junit.xml")
    assert {model["outcome"] for model in report["models"]} == {"passed", "xfailed"}
    root = ElementTree.parse("junit.xml").getroot()
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}  # all that Jenkins's schema allows
    assert root[0].get("skipped") == "1"
    assert os.listdir() == ["junit.xml"]


def test_advice_is_to_install_only_what_can_be_installed_here(work):
    code, report = cli_json("export", "../examples/caffe2", "--verify", "require")
    message = report["problems"][0]["message"]
    assert code == 5
    assert "--expect" in message
    assert ("env install caffe2" in message) == store.can_install("caffe2")


def test_a_wrong_command_line_is_explained(work):
    done = cli("exprot")
    assert done.returncode == 2
    assert "Did you mean export" in done.stderr
    code, report = cli_json("export", CNTK[0], "--opset", "999")
    assert (code, codes(report["problems"])) == (2, ["bad_opset"])
    assert "newer onnx and onnxruntime" in report["problems"][0]["message"]
