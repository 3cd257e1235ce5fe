"""A fixture that adds runtimes with faults of the test's choosing."""

import textwrap

import pytest

from onnxport._runtime import execution
from onnxport._runtime.runtime import Runtime

_WORKER = """
import os, time
import onnxruntime

def version():
    return "1.0"

def load(task):
    session = onnxruntime.InferenceSession(task["model"])

    def run():
        outputs = dict(zip(task["outputs"], session.run(task["outputs"], task["feed"])))
{fault}
        return list(outputs.values())

    return run
"""


@pytest.fixture
def add_runtime(tmp_path, monkeypatch):
    """Leaves only the built-in runtime, and adds copies of it that run `fault` on their `outputs`."""
    known = {"onnxruntime": execution.runtime_of("onnxruntime")}
    load = execution.load
    monkeypatch.setattr(execution, "names", lambda group: sorted(known))
    monkeypatch.setattr(execution, "load", lambda group, name: known.get(name) or load(group, name))

    def add(name, fault="", extra="", environment="onnxruntime", **fields):
        worker = tmp_path / f"in_{name}.py"
        worker.write_text(_WORKER.format(fault=textwrap.indent(fault, " " * 8)) + textwrap.dedent(extra))
        known[name] = Runtime(environment=environment, worker=worker, **fields)

    return add
