"""ONNX Runtime."""

import json
import os
from typing import Any, Callable, Dict, List, Optional

import onnxruntime

onnxruntime.disable_telemetry_events()

FOLLOWS_FEED = True
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_KERNEL_EVENT = "_kernel_time"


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
    """The nodes of `repeats` runs. One run before them is left out, because it allocates."""
    session = _session(task, profiled=True)
    for _ in range(1 + max(1, repeats)):
        session.run(task["outputs"], task["feed"])
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    first_run = next(event for event in events if event["name"] == "model_run")
    warm = first_run["ts"] + first_run["dur"]
    devices = {provider: device for device, provider in _PROVIDERS.items()}
    return [
        {
            "name": event["name"][: -len(_KERNEL_EVENT)],
            "op": event["args"]["op_name"],
            "device": devices[event["args"]["provider"]],
            "start": event["ts"] - warm,
            "duration": event["dur"],
        }
        for event in events
        if event["name"].endswith(_KERNEL_EVENT) and event["ts"] > warm
    ]
