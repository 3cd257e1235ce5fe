"""OpenCV's DNN module on the CPU."""

import os
import re
import tempfile
from typing import Any, Callable, Dict, List

import cv2
import numpy as np

_CAUSE = r"error: \(.*?\) (.*?) in function .*?(when processing node .*?\))|(Unsupported operations: [^[]*)"


def version() -> str:
    return str(cv2.__version__)


def _read(model: str, scratch: str) -> Any:
    """OpenCV 5 gives an empty network for a model that it cannot read, and tells the cause only to its log."""
    logging = cv2.utils.logging
    with tempfile.TemporaryFile(dir=scratch) as log:
        streams, level = {number: os.dup(number) for number in (1, 2)}, logging.setLogLevel(logging.LOG_LEVEL_INFO)
        try:
            for number in streams:
                os.dup2(log.fileno(), number)
            net = cv2.dnn.readNetFromONNX(model)
        finally:
            logging.setLogLevel(level)
            for number, stream in streams.items():
                os.dup2(stream, number)
                os.close(stream)
        log.seek(0)
        said = " ".join(log.read().decode(errors="replace").split())
    if net.empty():
        found = re.search(_CAUSE, said)
        raise ValueError(" ".join(filter(None, found.groups())) if found else said[-600:])
    return net


def load(task: Dict[str, Any]) -> Callable[[], List[Any]]:
    if task["threads"]:
        cv2.setNumThreads(task["threads"])
    net = _read(task["model"], task["scratch"])
    # OpenCV would take the last of three axes for an image's channels.
    feed = {name: cv2.Mat(array, wrap_channels=False) for name, array in task["feed"].items()}

    def run() -> List[Any]:
        for name, array in feed.items():
            net.setInput(array, name)
        return [np.asarray(output) for output in net.forward(task["outputs"])]

    return run
