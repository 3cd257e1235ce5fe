"""Calling one of onnxport's own functions in another process, where a time limit can stop it."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from onnxport._base.specs import Array
from onnxport._process import workers

T = TypeVar("T")


def call_apart(function: Callable[[], T], time_limit: float) -> T:
    """Both the function and its result must be picklable. Raises `WorkerError`."""
    reply = workers.call(workers.own_interpreter(), Path(__file__), _packed(function), time_limit=time_limit)
    result: T = pickle.loads(reply.tobytes())
    return result


def main(request: Array) -> Array:
    return _packed(pickle.loads(request.tobytes())())


def _packed(item: object) -> Array:
    return np.frombuffer(pickle.dumps(item), np.uint8)
