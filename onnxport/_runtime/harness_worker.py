"""Loads a runtime's worker script, and runs and times one model with it."""

import importlib.util
import time
from typing import Any, Callable, Dict, List

import numpy as np

_kept: Dict[str, Any] = {}
"""What serves from one request to the next, which are all for the same model."""


def _import(script: str) -> Any:
    spec = importlib.util.spec_from_file_location("onnxport_runtime", script)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def time_calls(
    call: Callable[[], object], warmup: int, repeats: int, clock: Callable[[], float] = time.perf_counter
) -> List[float]:
    """The seconds that each call after the warm-up takes. Every timing that onnxport reports is taken here."""
    seconds = []
    for _ in range(warmup + repeats):
        start = clock()
        call()
        seconds.append(clock() - start)
    return seconds[warmup:]


def main(request: Dict[str, Any]) -> Dict[str, Any]:
    """A runtime whose script sets FOLLOWS_FEED reads the task's feed at every run, so its model is loaded once."""
    if not _kept:
        _kept.update(runtime=_import(request["worker"]), task=request["task"])
    runtime, task = _kept["runtime"], _kept["task"]
    feed = request["task"]["feed"]
    task["feed"] = {name: np.array(array) for name, array in feed.items()}  # some runtimes refuse a mapped file
    if task["device"] != "cpu" and "profile" not in _kept:
        obstacle = runtime.device_obstacle(task)
        if obstacle:
            return {"obstacle": obstacle}
    run = _kept.pop("run", None) or runtime.load(task)
    reply: Dict[str, Any] = {"version": str(runtime.version())}
    reply["outputs"] = [np.array(output) for output in run()]  # copied, as the next run may reuse the buffers
    reply["seconds"] = time_calls(run, request["warmup"], request["repeats"])
    if (request["profile"] or task["device"] != "cpu") and hasattr(runtime, "profile") and "profile" not in _kept:
        del run
        _kept["profile"] = runtime.profile(task, request["repeats"] if request["profile"] else 1)
    elif getattr(runtime, "FOLLOWS_FEED", False):
        _kept["run"] = run
    if "profile" in _kept:
        reply["profile"] = _kept["profile"]
    return reply
