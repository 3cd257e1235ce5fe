"""Showing a run: a live table on a terminal, and a line for each finished model in a log."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onnxport._base.problems import printable, show_size
from onnxport._cli.terminal import say, show_problems
from onnxport._smoke.results import WAITING, ModelReport, SmokeReport, stage_of, tally, verdict
from onnxport._smoke.runner import Watcher

if TYPE_CHECKING:
    from rich.table import Table

_COLOURS = {"passed": "green", "failed": "red", "xfailed": "yellow", "skipped": "yellow"}


@contextmanager
def log_lines(*, err: bool) -> Iterator[Watcher]:
    width = 0

    def watch(model: ModelReport) -> None:
        nonlocal width
        width = max(width, _name_width(model))
        if not stage_of(model):
            _show_line(model, width, err=err)

    yield watch


@contextmanager
def live_table() -> Iterator[Watcher]:
    from rich.console import Console
    from rich.live import Live

    models: dict[str, ModelReport] = {}
    console = Console(stderr=True)

    def watch(model: ModelReport) -> None:
        models[model.name] = model

    with Live(console=console, transient=True, get_renderable=lambda: _table(list(models.values()), console.height)):
        yield watch


def _table(models: list[ModelReport], height: int) -> Table:
    """The running models come last, and the oldest results give way when the screen is full."""
    from rich.table import Table
    from rich.text import Text

    started = [model for model in models if stage_of(model) != WAITING]
    caption = f"{len(models) - len(started)} waiting"
    table = Table(box=None, pad_edge=False, expand=True, caption=caption, caption_justify="left")
    for heading in ("Result", "Model", "Time", "Memory"):
        table.add_column(heading, no_wrap=True, max_width=30)
    table.add_column("Details", no_wrap=True, ratio=1)
    for model in sorted(started, key=lambda model: stage_of(model) is not None)[-max(height - 3, 1) :]:
        stage = stage_of(model)
        result = Text("running", "cyan") if stage else Text(model.outcome, _COLOURS[model.outcome])
        cells = model.name, f"{model.seconds:.1f} s", show_size(model.peak_memory_bytes), stage or verdict(model)
        table.add_row(result, *(Text(printable(cell)) for cell in cells))
    return table


def _name_width(model: ModelReport) -> int:
    return min(len(printable(model.name)), 40)


def _show_line(model: ModelReport, width: int, *, err: bool = False) -> None:
    """A failure's full text comes later, so the line has only its codes."""
    failed = model.outcome == "failed"
    details = ", ".join(dict.fromkeys(problem.code for problem in model.problems)) if failed else verdict(model)
    text = f"{printable(model.name):{width}}  {model.seconds:5.1f} s  {details}"
    say(text, label=f"{model.outcome:8}", colour=_COLOURS[model.outcome], err=err)


def show_report(report: SmokeReport, *, with_table: bool) -> None:
    if not report.models:
        return
    width = max(map(_name_width, report.models))
    for model in report.models if with_table else ():
        _show_line(model, width)
    sys.stdout.flush()
    for model in report.models:
        problems = model.problems if model.outcome == "failed" else []
        if problems or model.warnings:
            say(err=True)
            say(f"{model.name}:", label="Model", err=True)
            show_problems(dataclasses.replace(model, problems=problems))
    say()
    say(f"{tally(report)} in {report.seconds:.1f} s")
