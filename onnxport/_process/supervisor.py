"""Starting a child process that ends, with all its descendants, when it is stopped or when this process ends.

On POSIX a guardian process sees to that, and on Windows a Job object. The child is outside the terminal's process
group, so Ctrl-C reaches only this process, which then stops the child.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from onnxport._base.problems import StrPath
from onnxport._process import guardian

_LOG_TAIL = 2**20

if sys.platform == "win32":
    import ctypes
    import time

    class _Family:
        """A child in a Job object, whose processes Windows kills when its only handle closes."""

        def __init__(self, command: list[str], folder: Path, variables: Mapping[str, str], **streams: Any) -> None:
            self._kernel = ctypes.WinDLL("kernel32", use_last_error=True)
            self._kernel.CreateJobObjectW.restype = ctypes.c_void_p
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | 0x4  # CREATE_SUSPENDED, until it is in the job
            self.process = subprocess.Popen(command, env=_with_variables(variables), creationflags=flags, **streams)
            self._job = ctypes.c_void_p(self._kernel.CreateJobObjectW(None, None))
            # JOBOBJECT_EXTENDED_LIMIT_INFORMATION (class 9), whose fifth word is LimitFlags.
            limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
            limits[4] = 0x2000 | 0x400  # KILL_ON_JOB_CLOSE, and DIE_ON_UNHANDLED_EXCEPTION in place of a dialog
            self._kernel.SetInformationJobObject(self._job, 9, limits, ctypes.sizeof(limits))
            handle = ctypes.c_void_p(int(self.process._handle))  # type: ignore[attr-defined]
            self._kernel.AssignProcessToJobObject(self._job, handle)
            ctypes.WinDLL("ntdll").NtResumeProcess(handle)

        def wait(self, seconds: float) -> int | None:
            with suppress(subprocess.TimeoutExpired):
                return self.process.wait(seconds)
            return None

        def stop(self) -> None:
            """Wait for the whole job: a venv's python.exe only starts the real one, which holds the files."""
            self._kernel.TerminateJobObject(self._job, 1)
            self.process.kill()
            self.process.wait()
            deadline = time.monotonic() + 5
            while self._processes_left() and time.monotonic() < deadline:
                time.sleep(0.005)
            self._kernel.CloseHandle(self._job)

        def _processes_left(self) -> int:
            # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION (class 1), whose eleventh word is ActiveProcesses.
            account = (ctypes.c_uint32 * 12)()
            self._kernel.QueryInformationJobObject(self._job, 1, account, ctypes.sizeof(account), None)
            return int(account[10])

    def _with_variables(variables: Mapping[str, str]) -> dict[str, str]:
        """Windows ignores the case of a name, and `os.environ` has them in capitals."""
        return {**os.environ, **{name.upper(): text for name, text in variables.items()}}

else:

    class _Family:
        """A child under a guardian."""

        def __init__(self, command: list[str], folder: Path, variables: Mapping[str, str], **streams: Any) -> None:
            self._line, theirs = socket.socketpair()
            with theirs:
                arguments = [str(theirs.fileno()), str(os.getpid()), str(folder), *command]
                self.process = subprocess.Popen(
                    [sys.executable, "-IS", guardian.__file__, *arguments],
                    env={**os.environ, **{guardian.VARIABLE_PREFIX + name: text for name, text in variables.items()}},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    **streams,
                )

        def wait(self, seconds: float) -> int | None:
            watched = select.poll()
            watched.register(self._line, select.POLLIN)
            if not watched.poll(seconds * 1000):
                return None
            kind, _, number = self._line.recv(64, socket.MSG_PEEK).partition(b" ")
            if kind == b"errno":
                raise OSError(int(number), os.strerror(int(number)))
            return int(number) if number else self.process.wait()

        def stop(self) -> None:
            with self._line, suppress(OSError):
                self._line.send(b"x")
            self.process.wait()


class Child:
    """A process that starts at once. What it prints goes to a log in the scratch `folder`.

    With `has_input` it reads this process's standard input. `variables` are added to the environment.
    The caller removes `folder` after `stop`; on POSIX, the guardian does if
    the caller is killed. If the program cannot be started, either the constructor or `wait` raises `OSError`.
    """

    def __init__(
        self,
        command: Sequence[StrPath],
        folder: Path,
        variables: Mapping[str, str],
        *,
        stdout: IO[bytes] | None = None,
        has_input: bool = False,
    ) -> None:
        self._log, self._log_read, self._owner = folder / "log", 0, os.getpid()
        self._stopped = False
        words = [os.fspath(word) for word in command]
        with open(self._log, "wb") as log:
            stdin = None if has_input else subprocess.DEVNULL
            self._family = _Family(words, folder, variables, stdin=stdin, stdout=stdout or log, stderr=log)
        self.root_pid = self._family.process.pid
        """The process at the top of the child's family tree."""

    def wait(self, seconds: float = 0) -> int | None:
        """The exit code, which is negative for a signal, or None if the child still runs after so many seconds."""
        return -9 if self._stopped else self._family.wait(seconds)

    def stop(self) -> None:
        """Kill the child and its descendants. This does nothing the second time, or in a fork of the owner."""
        if not self._stopped and os.getpid() == self._owner:
            self._stopped = True
            self._family.stop()

    def output(self) -> IO[str]:
        """What the child prints from now on, to be read as it comes."""
        stream = open(self._log, encoding="utf-8", errors="replace", newline="")  # noqa: SIM115
        stream.seek(0, os.SEEK_END)
        return stream

    def said(self) -> str:
        """The end of what the child has printed since the last call."""
        with suppress(FileNotFoundError), open(self._log, "rb") as file:
            file.seek(max(self._log_read, file.seek(0, os.SEEK_END) - _LOG_TAIL))
            text, self._log_read = file.read(), file.tell()
            return text.decode(errors="replace").strip()
        return ""


def describe_exit(code: int, said: str) -> str:
    """How a process ended, with the last line that it printed outside a native stack trace."""
    lines = [line.strip() for line in said.splitlines() if line.strip() and line.strip()[0] not in "@*#"]
    last_words = f": {lines[-1][:400]}" if lines else ""
    if code >= 0xC0000000:
        return f"the process crashed with Windows status {code:#X}{last_words}".replace("0X", "0x", 1)
    if code >= 0:
        return f"the process ended with code {code}{last_words}"
    return f"the process was stopped by signal {-code} ({signal.strsignal(-code)}){last_words}"
