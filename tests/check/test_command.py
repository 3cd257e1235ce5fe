"""`onnxport check` and `onnxport.check`, with their separate process."""

import subprocess
import sys

import numpy as np
import pytest

import onnxport
from tests.check.models import BAKED, FIVE_FAULTS, RELU, build, save
from tests.support.running import cli, cli_json, codes

ENDLESS = """g (float[2] x, bool go) => (float[2] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] z) { d = Identity(c) z = Neg(a) }>
}"""


@pytest.mark.slow
def test_several_files_make_one_document(tmp_path):
    paths = [save(tmp_path / f"{index}.onnx", text) for index, text in enumerate((RELU, FIVE_FAULTS, BAKED))]
    code, document = cli_json("check", *paths)
    assert (code, document["status"]) == (1, "invalid")
    assert [(file["status"], len(file["problems"])) for file in document["files"]] == [
        ("ok", 0),
        ("invalid", 5),
        ("invalid", 1),
    ]
    assert [problem["file"] for problem in document["problems"]] == [str(paths[1])] * 5 + [str(paths[2])]
    assert document["files"][0]["inputs"] == [{"name": "x", "shape": ["batch", 4], "dtype": "float32"}]


@pytest.mark.slow
def test_summary_for_a_person(tmp_path):
    save(tmp_path / "-é m.onnx", RELU)
    done = cli("check", "--", "-é m.onnx", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "ok -é m.onnx (opset 18, 1 node)",
        "  input   x [batch, 4] float32",
        "  output  y [batch, 4] float32",
        "  ran     in ONNX Runtime on 3 made-up inputs (batch 1, 2, 3)",
    ]


@pytest.mark.slow
def test_names_stay_text(tmp_path):
    model = build(FIVE_FAULTS)
    model.graph.node[0].name = "\x1b[2Jgone"
    done = cli("check", save(tmp_path / "model.onnx", model))
    assert "\x1b" not in done.stderr
    assert "\\x1b[2Jgone" in done.stderr


@pytest.mark.slow
def test_strict_fails_on_a_warning(tmp_path):
    path = save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { n = Neg(x) y = Sqrt(n) }")
    assert onnxport.check(path).ok
    report = onnxport.check([path], strict=True)
    assert (report.exit_code, codes(report.problems), codes(report.warnings)) == (1, ["strict"], ["nan_output"])


@pytest.mark.slow
def test_no_run(tmp_path):
    assert cli("check", save(tmp_path / "model.onnx", BAKED), "--no-run").returncode == 0


@pytest.mark.slow
def test_a_hang_is_a_result(tmp_path):
    report = onnxport.check(save(tmp_path / "model.onnx", ENDLESS, w=np.full(2, np.nan, "f")), time_limit=3)
    assert codes(report.problems) == ["nan_weights", "runtime_timed_out"]


def test_a_crash_is_a_result(tmp_path, monkeypatch):
    """The checking process finds this module as it starts, and then dies when it loads a model."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, onnxruntime\nonnxruntime.InferenceSession = lambda *args, **options: os.abort()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    report = onnxport.check(save(tmp_path / "model.onnx", RELU))
    assert (report.status, codes(report.problems)) == ("invalid", ["runtime_crashed"])
    assert report.files[0].opset == 18


@pytest.mark.parametrize(
    "options", [{"run": False, "runtimes": "onnxruntime"}, {"runtimes": "nope"}, {"time_limit": 0}, {"dims": {"n": 0}}]
)
def test_wrong_options(options):
    assert onnxport.check("model.onnx", **options).status == "usage"


@pytest.mark.slow
def test_other_runtimes(tmp_path, no_environments):
    report = onnxport.check(save(tmp_path / "model.onnx", RELU), runtimes="onnxruntime,mxnet")
    assert [(row.name, row.status) for row in report.files[0].runtimes] == [
        ("onnxruntime", "matches"),
        ("mxnet", "not_installed"),
    ]
    assert report.exit_code == 5
    assert "onnxport env install mxnet" in report.problems[0].message


@pytest.mark.live("mxnet")
def test_runtime_that_disagrees(tmp_path):
    text = """g (float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y) {
        [pool] y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)
    }"""
    code, document = cli_json("check", save(tmp_path / "model.onnx", text, opset=9, ir=3), "--runtime", "mxnet")
    assert (code, document["problems"][0]["where"]) == (4, "pool")


@pytest.mark.slow
def test_check_never_imports_torch(tmp_path):
    (tmp_path / "other.bin").write_bytes(b"PK\x03\x04 not a model")
    script = (
        "import sys; from onnxport._check.examine import examine;"
        " print([examine(path).status for path in sys.argv[1:]], 'torch' in sys.modules)"
    )
    paths = [save(tmp_path / "model.onnx", RELU), tmp_path / "other.bin"]
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "['ok', 'invalid'] False"
