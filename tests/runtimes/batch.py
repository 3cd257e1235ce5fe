"""Comparing many small models with ONNX Runtime, in one start of another runtime."""

from pathlib import Path

import onnx

from onnxport._formats.onnx_file import read_onnx
from onnxport._inputs.feeding import load_feed
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport._runtime import copies
from onnxport._runtime.execution import runtime_of
from onnxport._runtime.ort import Session
from onnxport._verify.measure import differences


def faults(name, paths, folder):
    """For each file, what the runtime gets wrong or says in refusing it, or None."""
    runtime, tasks, expected = runtime_of(name), [], []
    settings = {"threads": 1, "scratch": str(folder)}
    for index, path in enumerate(paths):
        feed = load_feed(read_onnx(path), {}).arrays
        expected.append(Session(path).run(feed))
        model, copy = onnx.load(path), folder / f"{name}{index}.onnx"
        copies.adapt(model, runtime)
        onnx.save(model, copy)
        tasks.append({"model": str(copy), "feed": feed, "outputs": list(expected[-1]), **settings})
    request = {"worker": str(runtime.worker), "tasks": tasks}
    results = workers.call(store.require(runtime.environment), Path(__file__).with_name("batch_worker.py"), request)
    return [_fault(result, want) for result, want in zip(results, expected, strict=True)]


def _fault(result, want):
    if isinstance(result, str):
        return f"refused: {result}"
    found = differences(dict(zip(want, result, strict=True)), want)
    return next((f"wrong: {difference.description}" for difference in found if difference.error > 1e-4), None)
