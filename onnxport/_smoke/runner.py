"""Running models a few at a time, until all are done or the user stops them."""

from __future__ import annotations

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from onnxport._base.signals import handling
from onnxport._smoke.manifest import Model
from onnxport._smoke.process import ModelProcess
from onnxport._smoke.results import WAITING, ModelReport, evidence_of

Watcher = Callable[[ModelReport], None]
"""Receives a model's report at the outset, again and again while it runs, and once when it has ended."""

_INTERVAL = 0.1


def run_models(
    models: Sequence[Model], start: Callable[[Model], ModelProcess], jobs: int, stop: threading.Event, watch: Watcher
) -> list[ModelReport]:
    """A report for each model, also for those that `stop` cut short or kept from starting."""
    waiting = deque(models)
    running: dict[str, ModelProcess] = {}
    done: dict[str, ModelReport] = {}
    for model in models:
        watch(ModelReport(name=model.name, _stage=WAITING))
    try:
        while (waiting or running) and not stop.is_set():
            while waiting and len(running) < jobs:
                model = waiting.popleft()
                running[model.name] = start(model)
            time.sleep(_INTERVAL)
            for name, process in list(running.items()):
                if report := process.poll():
                    del running[name]
                    done[name] = _judged(report)
                watch(report or process.so_far())
    finally:
        for name, process in running.items():
            done[name] = _judged(process.interrupt())
    for name in running:
        watch(done[name])
    for model in waiting:
        done[model.name] = ModelReport(name=model.name, source=model.source, xfail=model.xfail)
        done[model.name].fail("interrupted", "interrupted before it started.", "interrupted")
    return [done[model.name] for model in models]


def _judged(report: ModelReport) -> ModelReport:
    if report.status == "interrupted":
        report.outcome = "skipped"
    elif report.xfail is None:
        report.outcome = "passed" if report.ok else "failed"
        report.evidence = evidence_of(report) if report.ok else None
    elif report.ok:
        report.fail("unexpected_pass", f"it passes, but was expected to fail ({report.xfail}). Remove its xfail.")
        report.outcome = "failed"
    else:
        report.outcome = "xfailed"
    return report


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C into a flag, so that neither the first nor a second one can cut short the clean-up or the reports."""
    stop = threading.Event()
    with handling(lambda _: None if stop.is_set() else stop.set(), signal.default_int_handler):
        yield stop
