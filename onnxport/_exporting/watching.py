"""Noticing that an input file changed while it was being exported, as the user's own code may cause."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from onnxport._base.problems import InvalidError, StrPath
from onnxport._formats.ownership import files_named

Stamp = tuple[int, int]


class Watch:
    """As a context, it reports a changed file in place of any error, since that is the likelier cause."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}

    def add(self, paths: Iterable[StrPath | None]) -> None:
        for path in files_named(paths):
            if stamp := _stamp(path):
                self._stamps.setdefault(os.path.abspath(path), stamp)

    def require_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                cause = "the file was changed during the export, by the model's own code or by another program."
                advice = 'Restore it if need be, and put code that trains or saves under `if __name__ == "__main__":`.'
                raise InvalidError("input_changed", cause, advice=advice, file=path)

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind and issubclass(kind, Exception):
            self.require_unchanged()


def _stamp(path: str) -> Stamp | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            status = os.stat(path)
            return status.st_size, status.st_mtime_ns
    return None
