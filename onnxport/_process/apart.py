"""Calling one of onnxport's own functions in another process, where a time limit can stop it."""

from __future__ import annotations

import pickle
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from onnxport._base.problems import Progress
from onnxport._base.specs import Array
from onnxport._process import workers

T = TypeVar("T")

_messages: queue.SimpleQueue[tuple[Literal["progress", "result", "error"], object]] = queue.SimpleQueue()


def call_apart(function: Callable[[Progress], T], time_limit: float, progress: Progress) -> T:
    """Both the function and its result must be picklable. Raises `WorkerError`.

    The time limit starts again whenever the function reports its progress.
    """
    with workers.Worker(workers.own_interpreter(), Path(__file__), time_limit=time_limit) as worker:
        worker.call("start", _packed(function))
        while True:
            kind, content = pickle.loads(worker.call("next_message", None).tobytes())
            if kind == "result":
                result: T = content
                return result
            progress(content)
            worker.renew()


def start(request: Array) -> None:
    function = pickle.loads(request.tobytes())

    def work() -> None:
        try:
            _messages.put(("result", function(lambda stage: _messages.put(("progress", stage)))))
        except BaseException as error:
            _messages.put(("error", error))

    threading.Thread(target=work, daemon=True).start()


def next_message(_: None) -> Array:
    kind, content = _messages.get()
    if isinstance(content, BaseException):
        raise content
    return _packed((kind, content))


def _packed(item: object) -> Array:
    return np.frombuffer(pickle.dumps(item), np.uint8)
