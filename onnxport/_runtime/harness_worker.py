"""Loads a runtime's worker script, and runs and times one model with it."""

import importlib.util
import time
from typing import Any, Callable, Dict, List

import numpy as np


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
    runtime, task = _import(request["worker"]), request["task"]
    task["feed"] = {name: np.array(array) for name, array in task["feed"].items()}  # some runtimes refuse a mapped file
    if task["device"] != "cpu":
        obstacle = runtime.device_obstacle(task)
        if obstacle:
            return {"obstacle": obstacle}
    run = runtime.load(task)
    reply: Dict[str, Any] = {"version": str(runtime.version())}
    reply["outputs"] = [np.array(output) for output in run()]  # copied, as the next run may reuse the buffers
    reply["seconds"] = time_calls(run, request["warmup"], request["repeats"])
    del run
    if (request["profile"] or task["device"] != "cpu") and hasattr(runtime, "profile"):
        reply["profile"] = runtime.profile(task, request["repeats"] if request["profile"] else 1)
    return reply
