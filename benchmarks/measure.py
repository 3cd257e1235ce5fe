"""The time and peak memory of a whole process, with its children. Linux only."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.case import Command


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:,.0f} MB"


def typical(costs: Sequence[Cost]) -> Cost:
    return Cost(median(cost.seconds for cost in costs), median(cost.peak_bytes for cost in costs))


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    return 0


def measure(command: Command, folder: Path) -> Cost:
    """Memory is resident memory, mapped files included: the kernel's peak, or the sampled sum over the children."""
    peak, done = [0], threading.Event()

    def sample(pid: int) -> None:
        while not done.wait(0.05):
            peak[0] = max(peak[0], _resident_bytes(pid))

    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command.words, cwd=folder, env={**os.environ, **command.variables}, stdout=log, stderr=log
        )
        threading.Thread(target=sample, args=[process.pid], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        done.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, command.words))} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, max(peak[0], usage.ru_maxrss * 1024))
