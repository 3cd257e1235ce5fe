"""The caller's side of the child process. Nothing here imports PyTorch."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxport
import onnxport_pytorch
from onnxport._base.job import Script
from onnxport._base.problems import add_new, log, no_progress
from onnxport._base.shell import shell_words
from onnxport._exporting.captured import Captured, Observed
from onnxport._exporting.contract import Task
from onnxport._process.envs import store
from onnxport._process.workers import Interpreter, Worker, WorkerError, closing_on_error
from onnxport._verify.nudging import Nudge
from onnxport._verify.restart import Stretches
from onnxport._verify.runs import Run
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


def inspect(job: Job) -> Inspection:
    with closing(_Child(job)) as child:
        found: Inspection = child.ask("inspect")
        return found


class ChildModel(Reference):
    """One source model in a child process, which first converts it and then runs it as the reference."""

    name = "PyTorch"

    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: _Child | None = None
        self._rejections: list[OnnxportError | None] = []
        """What led to each conversion so far. A new process is brought to the same point by repeating them."""

    def convert(self, error: OnnxportError | None = None) -> Conversion:
        with closing_on_error(child := self._started()):
            self._job.progress("Exporting")
            reply: tuple[Conversion, str] = child.ask("convert", error)
        conversion, self.name = reply
        self._rejections.append(error)
        return replace(conversion, reference=self, fallback=self.convert)

    def _started(self) -> _Child:
        if not (self._child and self._child.alive):
            self._child = _Child(self._job)
            with closing_on_error(self._child):
                self._child.ask("load")
                for error in self._rejections:
                    self._child.ask("convert", error)
        return self._child

    def close(self) -> None:
        if self._child:
            self._child.close()

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [_or_raise(self._started().ask("run", feed, names)) for feed in feeds]

    def with_nudged_weights(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        return _or_raise(self._started().ask("nudged", feed, names, nudge))

    def restart(self, model: Path, feed: Arrays, tolerance: float) -> Stretches:
        found: Stretches = self._started().ask("restart", model.absolute(), feed, tolerance)
        return found


class ChildScript(Captured):
    def __init__(self, job: Job, script: Script) -> None:
        self._python = job.python
        self._child = _Child(job, runs_a_script=True)
        with closing_on_error(self._child):
            self.observed = self._child.run_script(script)

    def run(self, call: int, feed: Arrays, job: Job) -> Arrays:
        return _or_raise(self._child.ask("repeat_call", call, feed, _sendable(job)))

    def convert(self, call: int, job: Job, *, batch_may_be_fixed: bool) -> Conversion:
        self._child.job = job
        self._child.ask("adopt_call", call, _sendable(job), batch_may_be_fixed)
        return _ScriptsModel(job, self._child).convert()

    def how_to_install(self, package: str) -> str:
        if self._python:
            return f"Run: {shell_words([self._python, '-m', 'pip', 'install', package])}"
        return f"Name the project's own interpreter with --python, or run: {store.pip_command(package)}"

    def close(self) -> None:
        self._child.close()


class _ScriptsModel(ChildModel):
    """Its process is never started again, since the script would run twice."""

    def __init__(self, job: Job, child: _Child) -> None:
        super().__init__(job)
        self._only = child

    def _started(self) -> _Child:
        return self._only


class _LatestRun(Reference):
    """Repeats the framework's side of the run that a task has just given."""

    def __init__(self, child: _Child) -> None:
        self._child = child

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [self.nudged(feed, names, Nudge(0)) for feed in feeds]

    def nudged(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        return _or_raise(self._child.ask("nudged", {}, names, nudge))


def _or_raise(results: Arrays | ReferenceFailed) -> Arrays:
    if isinstance(results, ReferenceFailed):
        raise results
    return results


class ChildTask(Task):
    """A task in a child process. That process also runs the written graphs, since each step needs the one before."""

    def __init__(self, job: Job) -> None:
        self._child = _Child(job)
        with closing_on_error(self._child):
            super().__init__(**self._child.ask("load_task"))

    def convert(self, failure: OnnxportError | None) -> Mapping[str, Conversion]:
        graphs: Mapping[str, Conversion] = self._child.ask("convert_task", failure)
        return graphs

    def runs(self, folder: Path) -> Generator[Run, None, None]:
        for run in iter(lambda: self._child.ask("next_run", folder), None):
            yield replace(run, reference=_LatestRun(self._child))

    def close(self) -> None:
        self._child.close()


class _Child:
    """The process. `ask` calls a method of the server in it."""

    def __init__(self, job: Job, *, runs_a_script: bool = False) -> None:
        self.job = job
        if not runs_a_script:
            job.progress("Loading the model")
        interpreter = store.require("pytorch", job.python) if job.python else Interpreter(Path(sys.executable))
        self._worker = Worker(interpreter, _ENTRY, time_limit=_TIME_LIMIT, runs_a_script=runs_a_script)
        with closing_on_error(self):
            self._begin(interpreter)

    def _begin(self, interpreter: Interpreter) -> None:
        job = self.job
        setup = {
            "packages": {package.__name__: package.__path__[0] for package in (onnxport, onnxport_pytorch)},
            "path": None if job.python else [os.fspath(folder) for folder in sys.path],
            "libraries": _LIBRARIES if job.python else (),
        }
        self._worker.send("start", setup)
        self._send("begin", _sendable(job), log.isEnabledFor(logging.DEBUG))
        require_intact(job)  # while the child imports PyTorch
        try:
            if lack := self._worker.receive():
                raise _unfit(interpreter, lack)
        except WorkerError as error:
            raise _unfit(interpreter, f"does not work ({error})") from None
        self._receive()

    def ask(self, action: str, *arguments: object) -> Any:
        self._send(action, *arguments)
        return self._receive()

    def run_script(self, script: Script) -> Observed:
        with self._worker.showing_output(script.on_output):
            try:
                self._worker.call("run_script", script.request(self.job))
            except WorkerError as error:
                raise self._failure(error) from None
            self.ask("wait_for_script")
        observed: Observed = self.ask("finish_script")
        return observed

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def close(self) -> None:
        self._worker.close()

    def _send(self, action: str, *arguments: object) -> None:
        self._worker.send("answer", pack((action, arguments)))

    def _receive(self) -> Any:
        try:
            result, report, warnings = unpack(self._worker.receive())
        except WorkerError as error:
            self.close()
            raise self._failure(error) from None
        add_new(self.job.warnings, warnings)
        report.raise_for_status()
        return result

    def _failure(self, error: WorkerError) -> OnnxportError:
        if error.kind == "missing_module" and self.job.python:
            return _unfit(Interpreter(Path(self.job.python)), f"lacks a library ({error})")
        advice = "Run with -v to see its output."
        if "signal 9" in str(error):
            advice = "The usual cause is too little memory: use smaller input sizes, or a larger machine."
        return InvalidError("framework_failed", f"PyTorch stopped: {error}.", advice=advice, file=self.job.source)


def _sendable(job: Job) -> Job:
    return replace(job, progress=no_progress, warnings=[])


def _unfit(interpreter: Interpreter, cause: str) -> UnavailableError:
    command = shell_words([interpreter.python, "-m", "pip", "install", *_LIBRARIES, "pillow"])
    advice = f"--python takes Python 3.11 or later, with what this installs: {command}"
    return UnavailableError("not_installed", f"this interpreter {cause}.", advice=advice, file=interpreter.python)
