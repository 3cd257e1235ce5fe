"""ONNX Runtime."""

import json
import os
import time
from typing import Any, Callable, Dict, List, Optional

import onnxruntime

onnxruntime.disable_telemetry_events()

FOLLOWS_FEED = True
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_KERNEL_EVENT = "_kernel_time"
_PROFILED_SECONDS = 10
"""Recording as many events as the profiler keeps takes about this long."""


def version() -> str:
    return str(onnxruntime.__version__)


def _session(task: Dict[str, Any], profiled: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = task["threads"] or 0
    options.enable_profiling = profiled
    options.profile_file_prefix = os.path.join(task["scratch"], "profile")
    if not task["optimise"]:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # TF32, the default on recent GPUs, keeps only three digits.
    settings = {"use_tf32": "0"} if task["device"] == "cuda" else {}
    session = onnxruntime.InferenceSession(task["model"], options, providers=[(_PROVIDERS[task["device"]], settings)])
    session.disable_fallback()
    return session


def load(task: Dict[str, Any]) -> Callable[[], List[Any]]:
    session = _session(task)
    return lambda: session.run(task["outputs"], task["feed"])


def device_obstacle(task: Dict[str, Any]) -> Optional[str]:
    """When the provider fails to start, a session carries on with the CPU and only logs it."""
    provider = _PROVIDERS[task["device"]]
    if provider not in onnxruntime.get_available_providers():
        return "this build has no CUDA support. With an NVIDIA GPU, run: onnxport env install onnxruntime-cuda"
    onnxruntime.preload_dlls()  # the CUDA and cuDNN that pip installs are not on the loader's path
    try:
        if provider in _session(task).get_providers():
            return None
    except Exception as error:
        if "CUDA failure" not in str(error):
            raise
        print(error)
    return "CUDA did not start. Check the GPU, its driver, and the CUDA and cuDNN libraries; -v shows the log."


def profile(task: Dict[str, Any], repeats: int) -> List[Dict[str, Any]]:
    """The nodes of up to `repeats` runs. One run before them is left out, because it allocates.

    The profiler stops recording at a million events, which a long loop reaches. Then the runs that it recorded whole
    are given, or else the first, or else what there is of it, with -1 as the run's number.
    """
    session = _session(task, profiled=True)
    deadline = time.monotonic() + _PROFILED_SECONDS
    for done in range(1 + max(1, repeats)):
        if done < 2 or time.monotonic() < deadline:
            session.run(task["outputs"], task["feed"])
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False, object_hook=_only_what_is_read)
    devices = {provider: device for device, provider in _PROVIDERS.items()}
    runs: List[List[Dict[str, Any]]] = [[]]
    for event in events:  # each is recorded when it ends, so a run follows its nodes
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith(_KERNEL_EVENT):
            runs[-1].append(event)
    kept = list(enumerate(runs[1:-1] or runs[:-1])) or [(-1, runs[0])]
    start = min((event["ts"] for event in kept[0][1]), default=0)
    return [
        {
            "name": event["name"][: -len(_KERNEL_EVENT)],
            "op": event["args"]["op_name"],
            "device": devices[event["args"]["provider"]],
            "start": event["ts"] - start,
            "duration": event["dur"],
            "run": number,
            "shape": event["args"].get("shape"),
        }
        for number, run in kept
        for event in run
    ]


def _only_what_is_read(entry: Dict[str, Any]) -> Dict[str, Any]:
    """A result is described as `{"float": [1, 64]}`, of which only the shape is kept."""
    if len(entry) == 1 and isinstance(next(iter(entry.values())), list):
        return {"shape": next(iter(entry.values()))}
    kept = {key: entry[key] for key in ("name", "ts", "dur", "args", "op_name", "provider") if key in entry}
    return {**kept, **(entry.get("output_type_shape") or [{}])[0]}
