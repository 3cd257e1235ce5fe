"""Timing several contenders in turns, so that a busy spell on the machine falls on all of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

ROUNDS = 3


@dataclass(kw_only=True)
class Timing:
    """The timing of one runtime or of the source framework. The figures are None unless `status` is `ok`."""

    name: str
    status: str = "ok"
    """`ok`, `not_installed`, `no_device`, `cannot_load`, `crashed` or `timed_out`."""
    version: str | None = None
    runs: int = 0
    median_ms: float | None = None
    p90_ms: float | None = None
    min_ms: float | None = None
    spread: float | None = None
    """The range of the middle half of the runs, as a share of the median."""
    throughput: float | None = None
    """Samples a second, at the median."""
    speedup: float | None = None
    """The source's median time divided by this median time."""
    max_error: float | None = None
    """The largest difference from the source's outputs, as a share of their largest value."""
    cpu_nodes: list[str] = field(default_factory=list)

    def summarise(self, seconds: Sequence[float], batch: int) -> None:
        least, low, median, high, p90 = np.percentile(np.array(seconds) * 1e3, [0, 25, 50, 75, 90]).tolist()
        self.runs, self.median_ms, self.p90_ms, self.min_ms = len(seconds), median, p90, least
        self.spread, self.throughput = (high - low) / median, batch * 1e3 / median


def turns(repeats: int, contenders: int) -> list[int]:
    """How many timed runs each contender makes in each round."""
    rounds = min(repeats, ROUNDS if contenders > 1 else 1)
    return [(repeats + index) // rounds for index in range(rounds)]


def time_calls(call: Callable[[], object], warmup: int, repeats: int) -> list[float]:
    for _ in range(warmup):
        call()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds
