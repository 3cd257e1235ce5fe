"""Running the command line and exported models from tests."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

from onnxport._runtime.ort import Session, newest_opset
from onnxport._verify.measure import differences

TARGETS = [
    pytest.param({"opset": 9}, id="opset9", marks=pytest.mark.slow),
    pytest.param({"opset": 13}, id="opset13", marks=pytest.mark.slow),
    pytest.param({"opset": 18}, id="opset18"),
    pytest.param({"opset": newest_opset()}, id=f"opset{newest_opset()}", marks=pytest.mark.slow),
    pytest.param({"portable": True}, id="portable", marks=pytest.mark.slow),
]
"""Keyword arguments of `export` at which every converter is tested. `--quick` keeps only opset 18."""


def cli(*args, cwd=None, env=None):
    """Run `onnxport` as a user would. No run may show a traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "onnxport", *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert "-v" in args or "Traceback (most recent call last)" not in done.stdout + done.stderr, done.stderr
    return done


def cli_json(*args, **options):
    """The exit code and the document of a run with `--json`."""
    done = cli(*args, "--json", **options)
    return done.returncode, json.loads(done.stdout)


def printed_commands(report):
    """The command that a question prints for each reading, as arguments for `cli`."""
    return [shlex.split(line)[1:] for line in report.problems[0].details if "onnxport export" in line]


def codes(problems):
    return [problem["code"] if isinstance(problem, dict) else problem.code for problem in problems]


def assert_computes(model, runs, tolerance=1e-5):
    """The ONNX file or bytes reproduce each `{"inputs": arrays, "outputs": arrays}`."""
    session = Session(model)
    for run in runs:
        assert run["outputs"]
        got = session.run({name: np.asarray(array, order="C") for name, array in run["inputs"].items()})
        wrong = [d.description for d in differences(got, run["outputs"]) if not d.error <= tolerance]
        assert not wrong, wrong
