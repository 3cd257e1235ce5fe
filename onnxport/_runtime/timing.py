"""Timing several contenders in turns, so that a busy spell on the machine falls on all of them."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxport._runtime.harness_worker import time_calls

_TURNS = 3
_ROUNDS = 15
_SECONDS_EACH = 0.3
"""Quick calls get more rounds, until they have had this long or `_MOST_ROUNDS`. Slow ones stop at ten times this."""
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 300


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
    rounds = min(repeats, _TURNS if contenders > 1 else 1)
    return [(repeats + index) // rounds for index in range(rounds)]


def latencies(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The milliseconds that each call takes. Each must run on the calling thread alone.

    The calls take turns, so that a busy spell hits them all. The least time counts, since other work only ever adds
    to it, and it is the thread's own time wherever the system measures that finely.
    """
    clock = time.perf_counter if sys.platform == "win32" else time.thread_time
    for call in calls:
        call()
    best, started = [math.inf] * len(calls), clock()
    for done in range(_MOST_ROUNDS):
        allowed = _SECONDS_EACH * len(calls) * (10 if done < _ROUNDS else 1)
        if done >= _LEAST_ROUNDS and clock() - started > allowed:
            break
        best = [min(least, *time_calls(call, 0, 1, clock)) for least, call in zip(best, calls, strict=True)]
    return [max(1000 * seconds, 1e-6) for seconds in best]
