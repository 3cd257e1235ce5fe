"""The GitHub Action's scripts, run in bash as the runner would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

BASH = shutil.which("bash")
ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())
INSTALL, SMOKE = (step for step in ACTION["runs"]["steps"] if "run" in step)


def run_step(step, temp, python="python", **inputs):
    values = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | inputs
    values["steps.python.outputs.python-path"] = python
    variables = {key: values[text.strip("${ }").removeprefix("inputs.")] for key, text in step["env"].items()}
    runner = {"RUNNER_TEMP": str(temp), "GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_ACTION_PATH": "/the action"}
    command = [BASH, "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, env=os.environ | runner | variables, capture_output=True, text=True)


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_no_input_is_pasted_into_a_script():
    assert "${{" not in INSTALL["run"] + SMOKE["run"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["/the action"]),
        (
            {"extras": "timm, hf", "requirements": "my needs.txt", "environments": "cntk,caffe\nchainer"},
            ["--requirement=my needs.txt", "/the action[timm,hf]", "env", "install", "--", "cntk", "caffe", "chainer"],
        ),
    ],
)
def test_the_install_step_passes_its_inputs_on(tmp_path, monkeypatch, inputs, words):
    for name in ("python", "onnxport"):
        program(tmp_path / "onnxport/bin" / name, 'printf "%s\\n" "$@"')
    monkeypatch.setenv("PATH", str(tmp_path / "onnxport/bin"))
    done = run_step(INSTALL, tmp_path, **inputs)
    assert done.returncode == 0, done.stderr
    assert done.stdout.partition("--quiet\n")[2].splitlines() == words


@pytest.mark.parametrize("step", [INSTALL, SMOKE], ids=["install", "smoke"])
def test_python_finds_its_library_where_a_container_has_it(step, tmp_path, monkeypatch):
    for path in ("tools/x64/bin/python", "onnxport/bin/python", "onnxport/bin/onnxport"):
        program(tmp_path / path, 'echo "libraries $LD_LIBRARY_PATH"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/theirs")
    said = run_step(step, tmp_path, python=str(tmp_path / "tools/x64/bin/python")).stdout
    assert {line for line in said.splitlines() if "libraries" in line} == {
        f"libraries {tmp_path}/tools/x64/lib:/theirs"
    }


def test_the_full_image_imports_what_exists_and_has_every_original_framework():
    script = (Path(__file__).parents[2] / "docker/install-full.sh").read_text()
    imports = [line for line in script.splitlines() if line.startswith("from ")]
    subprocess.run([sys.executable, "-c", "\n".join([*imports, "conda.create"])], check=True)
    assert "env install caffe caffe2 chainer cntk keras mxnet\n" in script


def test_a_failing_model_fails_the_step_and_reaches_the_summary(manifest, tmp_path):
    path = manifest('name = "a $(b)"; source = "wrong"', 'name = "c"; source = "good"')
    program(tmp_path / "onnxport/bin/onnxport", f'exec "{sys.executable}" -m onnxport "$@"')
    Path("summary.md").write_text("an earlier step\n")
    done = run_step(SMOKE, tmp_path, manifest=str(path), select="a $(b)", junit="my report.xml", shard="1/1")
    assert done.returncode == 1, done.stdout
    first, *_, last = done.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"
    assert Path("summary.md").read_text().startswith("an earlier step\n### onnxport smoke: 1 failed\n")
    assert Path("my report.xml").exists()
