"""Calling the functions of a script in another interpreter, under a time limit. A crash becomes an error."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypedDict

from onnxport._base.problems import UnavailableError, log, no_space
from onnxport._process import exchange_worker
from onnxport._process.supervisor import Child, describe_exit

TIME_LIMIT = 1800.0
_NO_SPACE = re.compile("No space left on device|Disk quota exceeded|not enough space on the disk|File too large")


@dataclass(frozen=True)
class Interpreter:
    python: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that it needs."""


def own_interpreter() -> Interpreter:
    """This Python, with the modules that this process can import."""
    return Interpreter(Path(sys.executable), {"PYTHONPATH": os.pathsep.join(sys.path)})


class WorkerError(Exception):
    def __init__(self, kind: Literal["error", "missing_module", "crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.kind = kind


class _Reply(TypedDict, total=False):
    """Either the function's `result`, or the text and the class name of its exception."""

    result: Any
    error: str
    type: str


class Worker:
    """A process that imports `script` at once, and then runs its functions in the order in which they are sent.

    Requests and replies may hold JSON data and NumPy arrays. The script's state lasts from one call to the next.
    `time_limit` bounds the time spent waiting in `receive`, summed over all calls and restarts. Its temporary folder is
    its own, and is removed with it. One that `runs_a_script` of the user's has this process's standard input.
    """

    def __init__(
        self, interpreter: Interpreter, script: Path, *, time_limit: float = TIME_LIMIT, runs_a_script: bool = False
    ) -> None:
        self._interpreter, self._script, self._runs_a_script = interpreter, script.absolute(), runs_a_script
        self._on_pause: Callable[[], object] = lambda: None
        self._time_limit = self._time_left = time_limit
        self._start()

    def _start(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="onnxport-")).absolute()
        self._sent = self._received = 0
        command = [self._interpreter.python, Path(exchange_worker.__file__), self._script, self._folder]
        variables = {"PYTHONIOENCODING": "utf-8", "ORT_DISABLE_TELEMETRY": "1", **self._interpreter.variables}
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._folder))
        variables |= {"PYTHONUNBUFFERED": "1"} if self._runs_a_script else {}
        try:
            self._child = Child(command, self._folder, variables, has_input=self._runs_a_script)
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise self._cannot_start(error) from None
        self._finalizer = weakref.finalize(self, _clean_up, self._child, self._folder, os.getpid())

    def _cannot_start(self, error: OSError) -> UnavailableError:
        cause, advice = f"cannot be started: {error.strerror}.", "Name a working Python interpreter."
        return UnavailableError("bad_interpreter", cause, advice=advice, file=self._interpreter.python)

    @property
    def alive(self) -> bool:
        """False once the process has crashed, passed the time limit or been closed."""
        try:
            return self._child.wait() is None
        except OSError:
            return False

    def send(self, function: str, request: Any) -> None:
        """Queue a call of `function(request)`, without waiting for it."""
        if not self._finalizer.alive:
            raise WorkerError("crash", "the process has been closed")
        path = self._folder / f"request{self._sent}"
        try:
            exchange_worker.write_message(str(path), {"function": function, "request": request})
        except OSError as error:
            self._require_space(str(error))
            raise
        self._sent += 1

    def receive(self) -> Any:
        """The result of the oldest call that has not been received. Raises `WorkerError`."""
        if self._received == self._sent:
            raise RuntimeError("receive() needs a send() before it")
        path = self._folder / f"reply{self._received}"
        self._received += 1
        started = time.monotonic()
        try:
            code = self._wait_for(path, started + self._time_left)
        except OSError as error:
            raise self._cannot_start(error) from None
        except KeyboardInterrupt:
            self.close()
            raise
        finally:
            self._time_left -= time.monotonic() - started
        if said := self._child.said():
            log.debug("%s said:\n%s", self._script.name, said)
        if not path.exists():
            self._child.stop()
            if code is None or self._time_left <= 0:
                raise WorkerError("timeout", f"no answer within {self._time_limit:g} s")
            self._require_space(describe_exit(code, said))
            raise WorkerError("crash", describe_exit(code, said))
        reply: _Reply = exchange_worker.take_message(str(path))
        if "error" in reply:
            message = f"{reply['type']}: {' '.join(reply['error'].split())[:600]}"
            self._require_space(message)
            raise WorkerError("missing_module" if reply["type"] == "ModuleNotFoundError" else "error", message)
        return reply["result"]

    def _require_space(self, failure: str) -> None:
        """A full disk is no fault of the script's. It may also have kept the process from logging why it ended."""
        if _NO_SPACE.search(failure) or (self._folder.exists() and shutil.disk_usage(self._folder).free == 0):
            raise no_space()

    def _wait_for(self, reply: Path, deadline: float) -> int | None:
        """Wait for the file, the deadline or the end of the process. In the last case, return the exit code."""
        for pause in exchange_worker.pauses():
            self._on_pause()
            if reply.exists() or time.monotonic() >= deadline:
                break
            if (code := self._child.wait(pause)) is not None:
                return code
        return None

    def call(self, function: str, request: Any) -> Any:
        self.send(function, request)
        return self.receive()

    @contextmanager
    def showing_output(self, show: Callable[[str], None]) -> Iterator[None]:
        """Pass on what the process prints while the block waits for it."""
        with self._child.output() as stream:

            def pass_on() -> None:
                if text := stream.read():
                    show(text)

            before, self._on_pause = self._on_pause, pass_on
            try:
                yield
            finally:
                self._on_pause()
                self._on_pause = before

    def renew(self, seconds: float | None = None) -> None:
        """Let the time limit, or this one, start again. That suits work which is long because there is much of it."""
        self._time_left = self._time_limit if seconds is None else seconds

    def restart(self) -> None:
        """Start a fresh process with the time that is left. Calls that have not been received are dropped."""
        self.close()
        self._start()

    def close(self) -> None:
        """End the process and its descendants. Arrays that were received stay valid."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Closable(Protocol):
    def close(self) -> None: ...


@contextmanager
def closing_on_error(owner: _Closable) -> Iterator[None]:
    """For the owner of a worker that must outlive the block only if the block ends well."""
    try:
        yield
    except BaseException:
        owner.close()
        raise


def _clean_up(child: Child, folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a fork inherits the finalizer, but does not own the worker
        try:
            child.stop()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def call(interpreter: Interpreter, script: Path, request: Any, *, time_limit: float = TIME_LIMIT) -> Any:
    """Return `main(request)` of `script`, from a process that lasts for this one call. Raises `WorkerError`."""
    with Worker(interpreter, script, time_limit=time_limit) as worker:
        return worker.call("main", request)
