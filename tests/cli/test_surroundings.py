"""Closed and full streams, an ASCII locale, and a machine that is short of memory or space."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnxport._base.problems import InvalidError, Report, reporting
from onnxport._process import workers
from onnxport._runtime.execution import RuntimeFailed
from tests.support.running import cli_json, codes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and Linux's limits")

EXPORT = "export ../examples/cntk/digits.model --verify off"


def in_shell(words, before=""):
    line = f'{before}\n"$0" -m onnxport {words}'
    done = subprocess.run(["bash", "-o", "pipefail", "-c", line, sys.executable], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr
    return done


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "code"), [(">&- 2>&- <&-", 0), ("-v 2>/dev/full", 0), ("| true", 0), ("--json >/dev/full", 1)]
)
def test_the_model_is_written_whatever_becomes_of_the_report(work, redirection, code):
    done = in_shell(f"{EXPORT} {redirection}")
    assert done.returncode == code
    assert ("standard output cannot be written" in done.stderr) == (code == 1)
    onnx.checker.check_model("digits.onnx")


@pytest.mark.slow
def test_help_and_usage_errors_survive_broken_streams():
    assert in_shell("--help >/dev/full").returncode == 1
    assert in_shell("nonsense 2>&-").returncode == 2


@pytest.mark.slow
def test_a_name_with_an_accent_passes_under_an_ascii_locale(work, monkeypatch):
    monkeypatch.chdir("..")
    Path("examples/cntk/digits.model").rename("modèle")
    Path("models.toml").write_text('[[model]]\nname = "café"\nsource = "modèle"\nverify = "off"', "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert cli_json("smoke", "models.toml", "--out-dir", "out", env=locale)[0] == 0
    assert os.listdir("out") == ["café.onnx"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_a_lack_of_memory_is_not_blamed_on_the_model(work, command):
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[100000, 1] x, float[1, 100000] z) => (float[1, 1] y) {
        huge = Add(x, z)
        y = ReduceMax(huge)
    }"""
    onnx.save(onnx.parser.parse_model(text), "big.onnx")
    done = in_shell(f"{command} big.onnx --json", before="ulimit -v 16000000")
    (problem,) = json.loads(done.stdout)["problems"]
    assert "ran out of memory" in problem["message"]
    assert "Free some memory" in problem["message"]


def test_a_killed_runtime_is_put_down_to_memory():
    assert "memory" in str(RuntimeFailed("tvm", "crashed", "the process was stopped by signal 9 (Killed)", "a.onnx"))


@pytest.mark.parametrize("name", [None, "scratch/onnxport-x/request0", "elsewhere/file"])
def test_a_full_disk_is_named(work, name):
    report, path = Report(), name and str(work.parent / name)
    with reporting(report):
        raise OSError(errno.ENOSPC, "No space left on device", path)
    is_scratch = name != "elsewhere/file"
    assert codes(report.problems) == ["cannot_write"]
    assert report.problems[0].file == (str(work.parent / "scratch") if is_scratch else path)
    assert ("TMPDIR" in report.problems[0].message) == is_scratch


def test_a_worker_with_no_room_for_its_answer_is_not_blamed(work):
    script = Path("filling.py")
    script.write_text(
        "import os, sys, numpy\n"
        "def main(request):\n"
        "    os.symlink('/dev/full', os.path.join(sys.argv[2], 'reply0.bin'))\n"
        "    return numpy.zeros(100000)\n"
    )
    with pytest.raises(InvalidError, match="temporary folder is out of space"):
        workers.call(workers.Interpreter(Path(sys.executable)), script, None)
