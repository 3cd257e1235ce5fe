"""Making a conda-forge environment with py-rattler."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from onnxport._process import workers
from onnxport._process.envs.commands import StepError

CHANNEL = "conda-forge"
_DOWNLOAD_TIME_LIMIT = 6 * 3600.0


def create(prefix: Path, packages: Sequence[str], unsolved: Sequence[str]) -> None:
    """Run rattler in a process of its own, because its threads would go on writing after an interruption."""
    request = {"prefix": str(prefix), "channel": CHANNEL, "packages": list(packages), "unsolved": list(unsolved)}
    script = Path(__file__).with_name("rattler_worker.py")
    try:
        workers.call(workers.Interpreter(Path(sys.executable)), script, request, time_limit=_DOWNLOAD_TIME_LIMIT)
    except workers.WorkerError as error:
        mirrors = "It takes mirrors from ~/.config/rattler/config.toml, and does not read .condarc."
        raise StepError(f"py-rattler failed:\n{error}\n{mirrors}") from None
