"""A reference that runs in another interpreter."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxport._contract import ReferenceFailed
from onnxport._envs import workers


def ask_framework(interpreter: workers.Interpreter, worker: Path, request: dict[str, Any]) -> Any:
    """The worker's reply. An error, a crash or a hang there means that the framework cannot run the model."""
    try:
        return workers.call(interpreter, worker, request)
    except workers.WorkerError as error:
        raise ReferenceFailed(str(error).partition(" [CALL STACK]")[0]) from None
