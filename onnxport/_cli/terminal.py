"""Running a command's work and showing its report. Results go to standard output, all else to standard error."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NoReturn, TextIO, TypeVar

import click

from onnxport._base.problems import Problem, Progress, Report, counted, log, printable, reporting, start_logging
from onnxport._cli.streams import diverted_output, obeys_escapes, reopened
from onnxport._process.builds import overwritten_build

R = TypeVar("R", bound=Report)


def say(text: str = "", *, label: str = "", colour: str | None = None, err: bool = False) -> None:
    """Print one line, after an optional coloured label."""
    stream = sys.stderr if err else sys.stdout
    if label and colour and not os.environ.get("NO_COLOR") and obeys_escapes(stream):
        label = click.style(label, fg=colour, bold=True)
    line = " ".join(filter(None, (label, printable(text)))).rstrip()
    encoding = stream.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def table(rows: Iterable[Sequence[object]], *, indent: str = "  ", err: bool = False) -> None:
    """Print rows in aligned columns. The last column may be as long as it likes."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), err=err)


_NO_CONVERSION = ("unsupported_operator", "unsupported_attribute", "needs_opset")
_HINTS = ("cut_available", "converters_available", "shape_available")


def operator_table(problems: Iterable[Problem], *, err: bool = False) -> None:
    def place(problem: Problem) -> str:
        first = f", {'first ' if problem.count != 1 else ''}{problem.where}" if problem.where else ""
        return counted(problem.count or 1, "node") + first

    table(([problem.op, f"{place(problem)}: {problem.message}"] for problem in problems), err=err)


def show_problems(report: Report) -> None:
    operators = [
        p for p in report.problems if p.op and p.count and (p.code in _NO_CONVERSION or report.status == "unsupported")
    ]
    for warning in report.warnings:
        if warning.code not in _HINTS:
            _show_problem(warning, "warning:", "yellow")
    if operators:
        verb = "rewritten" if hasattr(report, "recipe") else "exported"
        what = f"{counted(len({problem.op for problem in operators}), 'operator type')} cannot be {verb}"
        say(": ".join(filter(None, (operators[0].file, what))), label="error:", colour="red", err=True)
        operator_table(operators, err=True)
    for problem in report.problems:
        if problem.code not in _HINTS and problem not in operators:
            _show_problem(problem, "error:", "red")
    for hint in (*report.problems, *report.warnings):
        if hint.code in _HINTS:
            _show_problem(hint, "hint:", "cyan")


def _show_problem(problem: Problem, label: str, colour: str) -> None:
    first, *rest = problem.lines()
    say(": ".join(filter(None, (problem.file, first))), label=label, colour=colour, err=True)
    for line in rest:
        say(f"  {line}", err=True)


def print_json(report: Report) -> None:
    print(json.dumps(report.to_dict(), indent=2).replace("##", r"#\u0023"), flush=True)  # see `printable`


@contextmanager
def _stages(stream: TextIO, spins: bool, log_stages: bool) -> Iterator[Progress]:
    if not (spins and obeys_escapes(stream)):
        yield (lambda stage: print(printable(stage), file=stream)) if log_stages else log.info
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots" if stream.encoding.lower().startswith("utf") else "line", "Starting")
    console = Console(file=stream, legacy_windows=False)
    with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
        yield lambda stage: spinner.update(text=Text(printable(stage)))


def execute(
    work: Callable[[Progress], R],
    render: Callable[[R], None],
    *,
    as_json: bool,
    verbose: bool,
    log_stages: bool = False,
    spins: bool = True,
) -> NoReturn:
    """Do the work with a spinner and no library noise, show the report, and exit with its code.

    `log_stages` is for work that takes minutes: where there is no terminal, each stage gets a line.
    """
    result: R | None = None
    stopped = Report()
    note_command_line()
    try:
        with (
            diverted_output(verbose) as stream,
            _stages(stream, spins and not verbose, log_stages) as progress,
            reporting(stopped),
        ):
            start_logging(verbose)
            result = work(progress)
    except KeyboardInterrupt:
        stopped = Report(status="interrupted", problems=[Problem("interrupted", "interrupted before it was done.")])
    if result is None and (context := click.get_current_context()).params.get("report"):  # the command wrote no page
        from onnxport._pages.writing import with_page

        stopped = with_page(str(context.info_name), context.params, partial(replace, stopped), Report)
    conclude(result or stopped, (lambda: render(result)) if result else None, as_json=as_json)


def note_command_line() -> None:
    """For the page, if there is one."""
    if click.get_current_context().params.get("report"):
        from onnxport._base.shell import shell_words
        from onnxport._pages.writing import COMMAND_LINE

        COMMAND_LINE.set(shell_words(["onnxport", *sys.argv[1:]]))


def execute_script(
    work: Callable[[Progress, Callable[[str], None]], R], render: Callable[[R], None], *, as_json: bool, verbose: bool
) -> NoReturn:
    """Like `execute`, for work that passes on what the user's script prints. A spinner would write over that."""
    stream = reopened(os.dup(2))

    def show(text: str) -> None:
        print(text, end="", file=stream, flush=True)

    def plainly(_spinner: Progress) -> R:
        return work(lambda stage: show(f"{printable(stage)}\n"), show)

    execute(plainly, render, as_json=as_json, verbose=verbose, spins=False)


def conclude(report: Report, render: Callable[[], None] | None, *, as_json: bool) -> NoReturn:
    if clash := overwritten_build():
        report.warnings.append(clash)
    if as_json:
        print_json(report)
    else:
        if render:
            render()
        show_problems(report)
    sys.stdout.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # native libraries flush their own chatter at exit
    sys.exit(report.exit_code)
