"""Timing several models fairly on a machine that may be busy with other work."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence

_ROUNDS = 15
_SECONDS_EACH = 0.3
"""Quick calls get more rounds, until they have had this long or `_MOST_ROUNDS`. Slow ones stop at ten times this."""
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 300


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
        for index, call in enumerate(calls):
            start = clock()
            call()
            best[index] = min(best[index], clock() - start)
    return [max(1000 * seconds, 1e-6) for seconds in best]
