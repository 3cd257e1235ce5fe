"""Giving a task folder to a command that works on one ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from onnxport._base.problems import Report, StrPath
from onnxport._formats.task_folder import is_task_folder, read_folder, require_complete

T = TypeVar("T")
R = TypeVar("R", bound=Report)


def graphs_of(path: StrPath) -> Sequence[StrPath]:
    """The graphs of a task folder, or else the path itself."""
    if not is_task_folder(path):
        return [path]
    require_complete(folder := read_folder(path))
    return folder.models


def for_each(graphs: Sequence[T], work: Callable[[T], R], whole: Report) -> list[R]:
    """The report of each. `whole` gets all their problems."""
    parts = list(map(work, graphs))
    for part in parts:
        whole.absorb(part)
    return parts
