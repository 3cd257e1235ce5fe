"""Calling the scripts of `worker/` in the real CNTK."""

from pathlib import Path

from onnxport._process import workers
from onnxport._process.envs import store
from onnxport.testing import Fixture


def call(script, request=None):
    return workers.call(store.require("cntk"), Path(__file__).parent / "worker" / f"{script}.py", request)


def as_fixture(fields):
    return Fixture(**fields | {"files": {name: array.tobytes() for name, array in fields["files"].items()}})
