import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest

import onnxport
from tests.support.running import cli, cli_json, codes

pytestmark = pytest.mark.slow

GOOD = 'name = "good"; source = "good"'


def outcomes(report):
    return {model.name: (model.outcome, *codes(model.problems)) for model in report.models}


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


def test_each_kind_of_failure_stays_with_its_model(manifest):
    path = manifest(
        'name = "crash"; source = "crash"; opsets = [13, 18]; arg = { from_opset = 18 }',
        'name = "exit"; source = "exit"',
        'name = "eat"; source = "eat"',
        'name = "reserve"; source = "reserve"',
        'name = "wrong"; source = "wrong"; keep-failed = true',
        'name = "known"; source = "wrong"; xfail = "multiplies"',
        'name = "fixed"; source = "good"; xfail = "multiplies"',
    )
    report = onnxport.smoke(path, jobs=2, memory="400MB", junit="reports/junit.xml", out_dir="out")
    assert outcomes(report) == {
        "crash": ("failed", "crashed"),
        "exit": ("failed", "crashed"),
        "eat": ("failed", "out_of_memory"),
        "reserve": ("passed",),
        "wrong": ("failed", "mismatch"),
        "known": ("xfailed", "mismatch"),
        "fixed": ("failed", "unexpected_pass"),
    }
    assert report.exit_code == 1
    assert "last words" in report.models[0].problems[0].message
    assert "opset 18: Converting" in report.models[0].problems[0].message
    assert sorted(os.listdir("out")) == ["crash.opset13.onnx", "fixed.onnx", "reserve.onnx", "wrong.failed.onnx"]
    suite = ElementTree.parse("reports/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["7", "5", "1"]
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == [
        model.name for model in report.models if model.outcome == "failed"
    ]


def test_options_reach_the_export_as_they_are_and_paths_start_at_the_manifest(manifest):
    path = manifest(
        'name = "../--json"; source = "-ve\u0301"; expect = "sub\\record.npz"; opsets = [9, 18]; output = "--help"; '
        'weights = "none"; dim = { batch = 3 }; arg = { text = "1" }; runtimes = "onnxruntime"'
    )
    (path.parent / "-vé").write_text("good")
    (path.parent / "sub").mkdir()
    (path.parent / "onnx.py").write_text("raise SystemExit('a file beside the manifest hid a library')")
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.savez(path.parent / "sub/record.npz", **{"in/x": x, "out/y": 2 * x})
    code, document = cli_json("smoke", path.relative_to(Path.cwd()), "--out-dir", "out")
    assert (code, document["status"]) == (0, "ok"), document
    (model,) = document["models"]
    given = {"args": {"text": "1"}, "dims": {"batch": 3}, "outputs": ["--help"], "weights": "none"}
    assert json.loads(model["warnings"][0]["message"]) == given
    for opset, export in zip((9, 18), model["exports"], strict=True):
        assert Path(export["output"]).parent == Path("out").absolute()
        assert onnx.load(export["output"]).opset_import[0].version == opset
        assert export["verification"]["reference"] == "recorded"
        assert [runtime["name"] for runtime in export["runtimes"]] == ["onnxruntime"]


def test_a_missing_runtime_fails_its_model(manifest, no_environments):
    (model,) = onnxport.smoke(manifest(f'{GOOD}; runtimes = ["mxnet"]')).models
    assert (model.outcome, model.status) == ("failed", "unavailable")
    assert "onnxport env install mxnet" in model.problems[0].message


def test_jobs_run_at_the_same_time(manifest):
    path = manifest(*(f'name = "{a}"; source = "meet"; arg = ["me={a}", "other={b}"]' for a, b in ("ab", "ba")))
    assert outcomes(onnxport.smoke(path, jobs=2, timeout=300)) == {"a": ("passed",), "b": ("passed",)}


def test_a_hang_fails_alone(manifest):
    report = onnxport.smoke(manifest('name = "hang"; source = "hang"; timeout = 1', GOOD))
    assert outcomes(report) == {"hang": ("failed", "timeout"), "good": ("passed",)}
    assert report.models[1].exports[0]["output"] is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_leaves_no_process_and_writes_the_reports(manifest, tmp_path, number):
    caught = number != signal.SIGKILL
    path = manifest(f'name = "hang"; source = "hang"; arg = "escape={caught}"', GOOD)
    (tmp_path / "tmp").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "onnxport", "smoke", path, "--json", "--junit", "j.xml", "--out-dir", "out"],
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    eventually((path.parent / "pids").exists)
    process.send_signal(number)
    output, _ = process.communicate()
    eventually(lambda: all(map(has_ended, (path.parent / "pids").read_text().split())))
    if caught:
        assert (process.returncode, json.loads(output)["status"]) == (130, "interrupted")
        assert len(ElementTree.parse("j.xml").findall(".//skipped")) == 2
        assert os.listdir("out") == os.listdir("tmp") == []


def test_a_log_has_plain_lines(manifest):
    path = manifest(
        'name = "good"; source = "linger"',
        'name = "bad\\u001b[2J"; source = "unsupported"; arg = { say = "no <b>converter</b>" }',
    )
    done = cli("smoke", path, "--markdown", "summary.md")
    assert done.returncode == 1
    good, bad, _, total = done.stdout.splitlines()
    assert good.split()[:2] == ["passed", "good"]
    assert good.endswith("opset 18; error 0.0e+00 against Doubler 1.0")
    assert bad.split()[:2] == ["failed", "bad\\x1b[2J"]
    assert total.startswith("1 verified, 1 failed in ")
    assert "Warp  2 nodes, first w1: no <b>converter</b>" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert "library noise" not in done.stdout + done.stderr
    assert "1 verified, 1 failed" in Path("summary.md").read_text()


def test_a_terminal_has_a_live_table(manifest):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "onnxport", "smoke", manifest('name = "[red]a[/red]"; source = "reserve"')]
    variables = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux says that the other side has closed
        while part := os.read(ours, 4096):
            screen += part
    os.close(ours)
    assert process.wait() == 0
    assert any("running" in line and "[red]a[/red]" in line for line in screen.decode().splitlines())
    assert "1 verified" in screen.decode()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"junit": "my modèls/models.toml"}, "output_is_input"),
        ({"markdown": "my modèls/good"}, "output_is_input"),
        ({"junit": "site"}, "bad_output_path"),
        ({"out_dir": "my modèls/good"}, "bad_output_path"),
        ({"junit": "a", "markdown": "./a"}, "bad_option"),
        ({"jobs": 0}, "bad_option"),
        ({"memory": "lots"}, "bad_option"),
        ({"select": "god"}, "no_models"),
    ],
)
def test_a_wrong_option_stops_it_before_anything_runs(manifest, options, code):
    report = onnxport.smoke(manifest(GOOD), **options)
    assert (report.exit_code, codes(report.problems), report.models) == (2, [code], [])


def test_an_empty_shard_passes_with_a_warning(manifest):
    report = onnxport.smoke(manifest(GOOD), shard="2/2", junit="j.xml")
    assert report.ok, report.problems
    assert codes(report.warnings) == ["empty_shard"]
    assert ElementTree.parse("j.xml").getroot().get("tests") == "0"
