"""Seeing the failures that never reach us: those that the script catches, and those of its threads."""

import contextlib
import re
import sys
import threading
from typing import Any, Callable, Iterator, List, NamedTuple

from .failures import Stopped, one_line

REFUSED_WRITE = re.compile("Permission denied|readonly database|cannot be opened")
"""What libraries say when the system refuses their write."""


class ThreadFailure(NamedTuple):
    frame: Any
    """That of the user's function which the thread was running."""
    reason: str


class HiddenFailures:
    """Within `watching`, every exception is seen as it passes through the user's code."""

    def __init__(self, is_users: Callable[[str], bool], refused: Callable[[str], None]) -> None:
        self._is_users, self._refused = is_users, refused
        self._thread = threading.current_thread()
        self.of_threads: List[ThreadFailure] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        earlier, for_threads = sys.gettrace(), vars(threading)["_trace_hook"]
        sys.settrace(self._enter)
        threading.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(earlier)
            threading.settrace(for_threads)

    def _enter(self, frame: Any, _event: str, _argument: Any) -> Any:
        if not self._is_users(frame.f_code.co_filename):
            return None
        if hasattr(frame, "f_trace_lines"):  # from Python 3.7
            frame.f_trace_lines = False
        return self._see

    def _see(self, frame: Any, event: str, argument: Any) -> Any:
        if event != "exception" or issubclass(argument[0], (StopIteration, GeneratorExit)):
            return self._see
        error = argument[1]
        if threading.current_thread() is not self._thread:
            reason = str(error) if isinstance(error, Stopped) else "fails with " + one_line(error)
            self.of_threads.append(ThreadFailure(frame, reason))
        elif issubclass(argument[0], Exception) and REFUSED_WRITE.search(str(error)):
            self._refused("writes to a file")
        return self._see
