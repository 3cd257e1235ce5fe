"""CNTK's ONNX importer."""

from typing import Any, Callable, Dict, List

import cntk


def version() -> str:
    return str(cntk.__version__)


def load(task: Dict[str, Any]) -> Callable[[], List[Any]]:
    if task["threads"]:
        cntk.cntk_py.set_max_num_cpu_threads(task["threads"])
    function = cntk.Function.load(task["model"], device=cntk.cpu(), format=cntk.ModelFormat.ONNX)
    feed = {variable: task["feed"][variable.name] for variable in function.arguments}
    print(function.arguments, function.outputs)

    def run() -> List[Any]:
        _, results = function.forward(feed, function.outputs, device=cntk.cpu())
        return [results[variable] for variable in function.outputs]

    return run
