"""The caller's side of the child process. Nothing here imports PyTorch."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxport
import onnxport_pytorch
from onnxport._base.problems import log, no_progress
from onnxport._base.shell import shell_words
from onnxport._process.envs import store
from onnxport._process.workers import Interpreter, Worker, WorkerError
from onnxport.graph import Arrays
from onnxport.plugin import (
    Conversion,
    Inspection,
    InvalidError,
    Job,
    OnnxportError,
    Reference,
    ReferenceFailed,
    UnavailableError,
)
from onnxport_pytorch.child.messages import pack, unpack
from onnxport_pytorch.loading.checksums import require_intact

_ENTRY = Path(__file__).with_name("entry.py")
_LIBRARIES = ("torch", "onnx", "onnxscript", "onnxruntime")
_TIME_LIMIT = 6 * 3600.0


class ChildModel(Reference):
    """One source model in a child process, which first converts it and then runs it as the reference."""

    name = "PyTorch"

    def __init__(self, job: Job) -> None:
        self._job = job
        self._worker: Worker | None = None
        self._rejections: list[OnnxportError | None] = []
        """What led to each conversion so far. A new process is brought to the same point by repeating them."""

    def inspect(self) -> Inspection:
        try:
            self._begin()
            found: Inspection = self._ask("inspect")
            return found
        finally:
            self.close()

    def convert(self, error: OnnxportError | None = None) -> Conversion:
        try:
            self.start()
            self._job.progress("Exporting")
            reply: tuple[Conversion, str] = self._ask("convert", error)
        except BaseException:
            self.close()
            raise
        conversion, self.name = reply
        self._rejections.append(error)
        return replace(conversion, reference=self, fallback=self.convert)

    def start(self) -> None:
        if self._worker is None:
            self._begin()
            self._ask("load")
            for error in self._rejections:
                self._ask("convert", error)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        self.start()
        results: list[Arrays] | ReferenceFailed = self._ask("run", feeds, names)
        if isinstance(results, ReferenceFailed):
            raise results
        return results

    def locate(self, model: Path, feed: Arrays, tolerance: float) -> str | None:
        self.start()
        layer: str | None = self._ask("locate", model.absolute(), feed, tolerance)
        return layer

    def _begin(self) -> None:
        job = self._job
        job.progress("Loading the model")
        interpreter = store.require("pytorch", job.python) if job.python else Interpreter(Path(sys.executable))
        self._worker = Worker(interpreter, _ENTRY, time_limit=_TIME_LIMIT)
        setup = {
            "packages": {package.__name__: package.__path__[0] for package in (onnxport, onnxport_pytorch)},
            "path": None if job.python else [os.fspath(folder) for folder in sys.path],
            "libraries": _LIBRARIES if job.python else (),
        }
        self._worker.send("start", setup)
        self._send("begin", replace(job, progress=no_progress), log.isEnabledFor(logging.DEBUG))
        require_intact(job)  # while the child imports PyTorch
        try:
            if lack := self._worker.receive():
                raise _unfit(interpreter, lack)
        except WorkerError as error:
            raise _unfit(interpreter, f"does not work ({error})") from None
        self._receive()

    def _ask(self, action: str, *arguments: object) -> Any:
        self._send(action, *arguments)
        return self._receive()

    def _send(self, action: str, *arguments: object) -> None:
        assert self._worker
        self._worker.send("answer", pack((action, arguments, self._job.warnings)))

    def _receive(self) -> Any:
        assert self._worker
        try:
            result, report, self._job.warnings[:] = unpack(self._worker.receive())
        except WorkerError as error:
            self.close()
            raise self._failure(error) from None
        report.raise_for_status()
        return result

    def _failure(self, error: WorkerError) -> OnnxportError:
        if error.kind == "missing_module" and self._job.python:
            return _unfit(Interpreter(Path(self._job.python)), f"lacks a library ({error})")
        advice = "Run with -v to see its output."
        if "signal 9" in str(error):
            advice = "The usual cause is too little memory: use smaller input sizes, or a larger machine."
        return InvalidError("framework_failed", f"PyTorch stopped: {error}.", advice=advice, file=self._job.source)


def _unfit(interpreter: Interpreter, cause: str) -> UnavailableError:
    command = shell_words([interpreter.python, "-m", "pip", "install", *_LIBRARIES, "pillow"])
    advice = f"--python takes Python 3.11 or later, with what this installs: {command}"
    return UnavailableError("not_installed", f"this interpreter {cause}.", advice=advice, file=interpreter.python)
