"""Putting back what compiled code has written, on a system that cannot forbid it.

Python does not see such a write, but it sees the path on its way there. So a file is copied as soon as its path is
handed to a library, and the input files are copied in any case.
"""

import contextlib
import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

_ONLY_READS = re.compile("load|read|from_pretrained")
_LIKE_A_PATH = re.compile(r"[^\0\n]{0,1000}[./\\][^\0\n]{1,255}")
_Stamp = Optional[Tuple[int, int]]


class Copies:
    """`is_writable` says which paths need no copy, and `is_users` which source files are the user's."""

    def __init__(
        self, inputs: Sequence[str], is_writable: Callable[[str], bool], is_users: Callable[[str], bool]
    ) -> None:
        self._inputs, self._is_writable, self._is_users = inputs, is_writable, is_users
        self.folder = tempfile.mkdtemp(prefix="onnxport-")
        self._kept: Dict[str, Tuple[_Stamp, str]] = {}
        """For each path, how the file was (None if there was none), and where its copy is."""
        self._reading: Dict[int, Any] = {}
        """For each thread, the frame of the library function that only reads, while that runs."""
        self._depth = 0

    def keep(self, given: Any) -> None:
        """Note how the file is now, if `given` may be the path of one."""
        is_path = type(given) is str or type(given).__module__.startswith("pathlib")
        if not is_path or not (_LIKE_A_PATH.fullmatch(str(given)) or os.path.isfile(str(given).partition("\0")[0])):
            return
        path = os.path.realpath(str(given))
        if (
            path not in self._kept
            and not self._is_writable(path)
            and (os.path.isfile(path) or not os.path.exists(path))
        ):
            copy = os.path.join(self.folder, hashlib.sha256(os.fsencode(path)).hexdigest())
            self._kept[path] = _stamp(path), copy
            if os.path.isfile(path):
                shutil.copy2(path, copy)

    def put_back(self) -> List[str]:
        """Undo the writes, and return the paths that were written to."""
        changed = [path for path, (stamp, _) in list(self._kept.items()) if _stamp(path) != stamp]
        for path in changed:
            stamp, copy = self._kept[path]
            if stamp:
                shutil.copy2(copy, path)
                self._kept[path] = _stamp(path), copy
            else:
                os.remove(path)
        return changed

    @contextlib.contextmanager
    def watching(self, calls: bool) -> Iterator[None]:
        """Copies the inputs and, with `calls`, the files that libraries are given. Call `put_back` afterwards."""
        for path, (stamp, _) in () if self._depth else list(self._kept.items()):
            if _stamp(path) != stamp or path not in self._inputs:  # another program may change those meanwhile
                del self._kept[path]
        for path in self._inputs:
            self.keep(path)
        earlier, reading, self._reading = sys.getprofile(), self._reading, {}
        self._depth += 1
        threading.setprofile(self._see if calls else None)
        sys.setprofile(self._see if calls else None)
        try:
            yield
        finally:
            sys.setprofile(earlier if callable(earlier) else None)
            threading.setprofile(earlier if callable(earlier) else None)
            self._reading = reading
            self._depth -= 1

    def _see(self, frame: Any, event: str, callee: Any) -> None:
        thread, code = threading.get_ident(), frame.f_code
        if not self._depth and self._is_users(code.co_filename):
            raise SystemExit  # the script has left this thread running, and nothing would undo its writes
        if thread in self._reading:
            if event == "return" and frame is self._reading[thread]:
                del self._reading[thread]
        elif event == "call" and not self._is_users(code.co_filename):
            if _ONLY_READS.search(code.co_name):
                self._reading[thread] = frame
            elif "-packages" in code.co_filename and not code.co_filename.startswith(os.path.dirname(__file__)):
                self._keep_all(frame.f_locals.values())
        elif event == "c_call" and self._is_users(code.co_filename) and _may_write(callee):
            # Its arguments cannot be seen, so every text that the calling code has at hand counts.
            named = [frame.f_globals.get(name) for name in code.co_names]
            self._keep_all(
                [*code.co_consts, *named, *([] if frame.f_locals is frame.f_globals else frame.f_locals.values())]
            )

    def _keep_all(self, arguments: Iterable[Any]) -> None:
        values = list(arguments)
        if not any(type(value) is str and value in ("r", "rb") for value in values):
            for value in values:
                self.keep(value)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _may_write(function: Any) -> bool:
    return bool(re.search("write|save|dump|export|store", function.__name__))


def _stamp(path: str) -> _Stamp:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
