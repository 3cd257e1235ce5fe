"""OpenVINO on the CPU."""

import sys
from typing import Any, Callable, Dict, List

# Importing openvino imports its converter tool, which sends telemetry.
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]

import openvino  # noqa: E402

FOLLOWS_FEED = True


def version() -> str:
    return str(openvino.__version__).split("-")[0]


def load(task: Dict[str, Any]) -> Callable[[], List[Any]]:
    settings = {"INFERENCE_PRECISION_HINT": "f32"}  # the default is 16 bits on processors that have them
    if task["threads"]:
        settings["INFERENCE_NUM_THREADS"] = task["threads"]
    core = openvino.Core()
    model = core.compile_model(core.read_model(task["model"]), "CPU", settings)
    request = model.create_infer_request()
    # Names are lost where it removes a node, so positions are used.
    names = {name for port in model.inputs for name in port.names}
    are_named = names.issuperset(task["feed"])

    def run() -> List[Any]:
        results = request.infer(task["feed"] if are_named else list(task["feed"].values()))
        return [results[output] for output in model.outputs]

    return run
