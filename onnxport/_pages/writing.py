"""Giving a command its page: checking the path before the work, and writing the page whatever the outcome."""

from __future__ import annotations

import functools
import inspect
import os
import typing
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import ParamSpec, TypeVar

from onnxport._base.problems import Report, StrPath, UsageError, listing, reporting
from onnxport._base.staging import destination, replacing, staging
from onnxport._formats.ownership import refuse_overwrite, stranger
from onnxport._formats.sniff import head

P = ParamSpec("P")
R = TypeVar("R", bound=Report)

COMMAND_LINE: ContextVar[str | None] = ContextVar("command_line", default=None)
"""What the user typed. Without it, a page shows the call in Python."""
_SIGNATURE = b'<meta name="generator" content="onnxport">'
_MOST_ITEMS = 8


def writes_page(function: Callable[P, R]) -> Callable[P, R]:
    """For a command with the keyword `report`."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        given = dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs
        return with_page(
            function.__name__, given, lambda: function(*args, **kwargs), typing.get_type_hints(function)["return"]
        )

    return run


def with_page(command: str, arguments: Mapping[str, object], work: Callable[[], R], kind: Callable[[], R]) -> R:
    """Do the work, and write the page that `arguments` name, if any. `kind` makes an empty report."""
    if not isinstance(page := arguments.get("report"), str | os.PathLike):
        return work()
    others = {name: value for name, value in arguments.items() if name != "report" and not callable(value)}
    with reporting(refusal := kind()):
        _check_path(Path(page), list(_paths_in(list(others.values()))))
    if not refusal.ok:
        return refusal
    report = work()
    with reporting(writing := Report()):
        from onnxport._pages.rendering import render  # Jinja is slow to import

        text = render(command, COMMAND_LINE.get() or _as_call(command, arguments), report.to_dict())
        with replacing(page) as path:
            path.write_text(text, encoding="utf-8", newline="\n")
    report.absorb(writing)
    return report


def _check_path(page: Path, named: list[StrPath]) -> None:
    if page.suffix.lower() not in (".html", ".htm") or "\0" in str(page):
        raise UsageError("bad_option", "--report writes a web page. Give it a name that ends in .html.", file=page)
    refuse_overwrite(page, named)
    if os.path.realpath(page) in map(os.path.realpath, named):
        raise UsageError("bad_option", "--report and another option name the same file. Give each its own.", file=page)
    with staging(page):  # before the slow part
        if (start := head(destination(page))) and _SIGNATURE not in start:
            raise stranger(page, "Give --report another name")


def _paths_in(value: object) -> Iterator[StrPath]:
    """Whatever may name a file, such as the end of `config=@FILE` or of a script's `--list=FILE`."""
    if isinstance(value, str | os.PathLike) and "\0" not in (text := os.fsdecode(value)):
        yield from filter(None, (text, text.rpartition("=")[2].removeprefix("@")))
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def _as_call(command: str, arguments: Mapping[str, object]) -> str:
    """A live model and the user's tensors are shown only by their types."""

    def shown(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{listing(map(shown, value), _MOST_ITEMS)}]"
        if isinstance(value, Mapping):
            return f"{{{listing((f'{key!r}: {shown(item)}' for key, item in value.items()), _MOST_ITEMS)}}}"
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        return repr(value) if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"

    words = (f"{name}={shown(value)}" for name, value in arguments.items() if name not in ("progress", "on_output"))
    return f"onnxport.{command}({', '.join(words)})"
