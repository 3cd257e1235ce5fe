"""The standard streams, which may be closed, full, or a Windows console."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any, TextIO


class _Tolerant(io.FileIO):
    """Drops what cannot be written, so that a closed pipe or a full disk never stops the work halfway."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def _writer(raw: _Tolerant, encoding: str | None) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Make printing safe for the rest of the process. If the results were lost, say so and do not exit with 0."""
    # A closed descriptor's number would go to the next file that is opened, and a library would then print into it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    results = _Tolerant(1, "w", closefd=False)
    for name, raw in (("stdout", results), ("stderr", _Tolerant(2, "w", closefd=False))):
        stream = getattr(sys, name)
        if stream is None or (stream is getattr(sys, f"__{name}__") and not stream.isatty()):
            setattr(sys, name, _writer(raw, stream and stream.encoding))
    try:
        yield
    except SystemExit as ending:
        sys.stdout.flush()
        if results.failure and not _reader_left(results.failure):
            print(f"error: standard output cannot be written: {results.failure.strerror}.", file=sys.stderr, end=" ")
            print("The command itself ran to its end. Free some space, or send the output elsewhere.", file=sys.stderr)
            sys.exit(ending.code or 1)
        raise


def _reader_left(error: OSError) -> bool:
    """As `head` does, which is no failure. Windows calls a closed pipe an invalid argument."""
    import errno

    return error.errno in (errno.EPIPE, errno.EINVAL)


def obeys_escapes(stream: TextIO) -> bool:
    """Whether the stream is a terminal that can show colours and redraw a line. A Windows console is asked to."""
    if sys.platform == "win32" and stream.isatty():
        import ctypes
        import msvcrt

        kernel, mode = ctypes.WinDLL("kernel32"), ctypes.c_uint32()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        # 4 is ENABLE_VIRTUAL_TERMINAL_PROCESSING.
        return bool(kernel.GetConsoleMode(handle, ctypes.byref(mode)) and kernel.SetConsoleMode(handle, mode.value | 4))
    return stream.isatty()


@contextmanager
def diverted_output(verbose: bool) -> Iterator[TextIO]:
    """Silence all that libraries print, native ones too, or with `verbose` send it to standard error as text.

    Yields a stream to the real standard error. On Windows this closes the console's first handles, so nothing may
    print through a handle that it has kept, as `click.echo` does.
    """
    originals = sys.stdout, sys.stderr
    for stream in originals:
        stream.flush()
    saved = os.dup(1), os.dup(2)
    log_filter = _start_log_filter() if verbose else None
    with log_filter.stdin if log_filter and log_filter.stdin else open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
    # The stream of a Windows console fails once its descriptor leads anywhere else, so Python's streams change too.
    chatter = _writer(_Tolerant(2, "w", closefd=False), "utf-8")
    try:
        with reopened(saved[1]) as real, redirect_stdout(chatter), redirect_stderr(chatter):
            yield real
    finally:
        for stream in (chatter, *originals):
            if not stream.closed:
                stream.flush()
        os.dup2(saved[0], 1)
        os.dup2(saved[1], 2)
        for descriptor in saved:
            os.close(descriptor)
        if log_filter:
            from subprocess import TimeoutExpired

            with suppress(TimeoutExpired):  # a process that a library has left running may keep the pipe open
                log_filter.wait(5)


def _start_log_filter() -> Popen[bytes]:
    from subprocess import DEVNULL, PIPE, Popen

    command = [sys.executable, "-Pm", "onnxport._cli.log_filter"]
    return Popen(command, stdin=PIPE, stdout=DEVNULL, start_new_session=True)  # Ctrl-C is not for it


def reopened(descriptor: int) -> TextIO:
    if os.isatty(descriptor):
        return open(descriptor, "w", closefd=False, errors="backslashreplace", buffering=1)
    return _writer(_Tolerant(descriptor, "w", closefd=False), sys.stderr.encoding)
