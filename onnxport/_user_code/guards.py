"""Stopping the user's code at a training step, a write or a download.

This protects the user's files from their own script. It is no sandbox for code that means harm. Writes are refused by
the system where it can do that. Python's audit hook sees Python's own writes everywhere, and names the file. Where
the system cannot help, `Copies` undoes the writes of compiled code.
"""

import builtins
import contextlib
import errno
import functools
import io
import multiprocessing.process
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import Any, Callable, Iterator, List, Optional, Sequence, Set, Tuple

from .copies import Copies
from .failures import TRAINS, Stopped
from .hidden_failures import HiddenFailures
from .landlock import restrict_writes
from .places import Places

_FETCHES_A_MODEL = re.compile(
    r"pretrained|state_dict_from_url|load_url|get_model_file|^_retrieve$|hub_download|cache_or_reload|_jit_compile"
)
"""Library functions that fill a cache with a model's weights or kernels, which is part of setting the model up."""
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHANGES_A_NAME = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
"""Python's audit events that change a folder's entries, and which of their arguments are those paths."""
_CHANGES_A_FILE = ("os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr", "os.chflags")
_STARTS_A_PROGRAM = ("os.exec", "os.spawn", "os.posix_spawn", "os.startfile")
_Check = Callable[..., Any]
"""Sees the arguments of a call. It raises `Stopped`, or returns a function to call instead, or returns None."""


class Guard:
    """`own` holds the user's input files and folders, and `training` names functions like `torch:Tensor.backward`.

    In a process of its own, writes are refused from now on. In the caller's, they are only within `protecting_files`.
    """

    def __init__(
        self, is_users: Callable[[str], bool], own: Sequence[str], training: Sequence[str], own_process: bool
    ) -> None:
        self._is_users, self._training, self._places = is_users, training, Places(own)
        self._inputs = [os.path.realpath(path) for path in own if os.path.isfile(path)]
        self._is_strict = self._is_on = self._runs_users_code = False
        self._strangers = set() if own_process else set(threading.enumerate()) - {threading.current_thread()}
        self._dropped: Set[str] = set()
        self.harmless: List[str] = []
        """The folders and files that were not made. The code went on without them."""
        self.stops: List[Tuple[threading.Thread, str]] = []
        """Where code was stopped, and why. Another thread or a bare `except` can keep the exception from us."""
        self.hidden = HiddenFailures(is_users, lambda deed: self.stops.append((threading.current_thread(), deed)))
        self.has_trained = False
        """From then on, a file that the script would have saved is taken for what its real run has left."""
        if own_process:
            self._places.allow(tempfile.gettempdir())
        is_enforced = own_process and restrict_writes(self._places.writable) and self._places.are_apart()
        self._copies = None if is_enforced else Copies(self._inputs, self._places.is_writable, is_users)
        if self._copies:
            self._places.allow(self._copies.folder)
        _listen(self)
        self._for_good = contextlib.ExitStack()
        if own_process:
            self._for_good.enter_context(self._checking())

    def close(self) -> None:
        self._for_good.close()
        if self._copies:
            self._copies.close()

    @contextlib.contextmanager
    def stopping_the_program(self) -> Iterator[None]:
        """For the statements of a file, and of those that it imports."""
        if not self._is_strict:
            self._dropped.clear()
            self.has_trained = False
        before, self._is_strict, threads = self._is_strict, True, set(threading.enumerate())
        try:
            with self._checking(), contextlib.ExitStack() if before else self._undoing(False, is_fault=False):
                yield  # an open database or a thread can write after the statement that was given the path
        finally:
            self._is_strict = before
            for thread in () if before else set(threading.enumerate()) - threads:
                if isinstance(thread, threading.Timer):
                    thread.cancel()

    @contextlib.contextmanager
    def protecting_files(self, watch_calls: bool = True) -> Iterator[None]:
        """Raises `Stopped` at its end if a write had to be undone. Watching calls slows them down."""
        before, self._runs_users_code = self._runs_users_code, True
        watching = self.hidden.watching() if self._is_strict else contextlib.ExitStack()
        try:
            with self._checking(), self._undoing(watch_calls), watching:  # this covers the libraries imported so far
                yield
        finally:
            self._runs_users_code = before

    @contextlib.contextmanager
    def _undoing(self, watch_calls: bool, is_fault: bool = True) -> Iterator[None]:
        try:
            with self._copies.watching(watch_calls) if self._copies else contextlib.ExitStack():
                yield
        finally:
            was_on, self._is_on = self._is_on, False
            undone = self._copies.put_back() if self._copies else []
            self._is_on = was_on
            if undone and is_fault:
                raise Stopped("writes to {}".format(os.path.basename(undone[0])))

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        before, self._is_on = self._is_on, True
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, self, "_is_on", before)
            for owner, name, check in self._checks():
                original = vars(owner).get(name) or getattr(owner, name)
                if not hasattr(original, "_is_guarded"):
                    setattr(owner, name, self._guarded(original, check))
                    undo.callback(setattr, owner, name, original)
            yield

    def _is_watching(self) -> bool:
        return self._is_on and threading.current_thread() not in self._strangers

    def _guarded(self, original: Any, check: _Check) -> Any:
        """The user's `from os import system` keeps the wrapper, so it must do nothing once the guard is off."""

        @functools.wraps(original)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            instead = check(original, *args, **kwargs) if self._is_watching() else None
            return instead() if instead else original(*args, **kwargs)

        vars(guarded)["_is_guarded"] = True
        return guarded

    def _checks(self) -> Iterator[Tuple[Any, str, _Check]]:
        yield builtins, "open", self._open
        yield io, "open", self._open
        yield os, "mkdir", self._make_folder
        yield os, "system", lambda _original, command: self._start_program(command)
        yield subprocess.Popen, "__init__", lambda _original, _self, args, *_, **__: self._start_program(args)
        if self._copies:  # what another process writes could not be undone
            yield multiprocessing.process.BaseProcess, "start", functools.partial(self._stop, "starts another process")
        yield socket, "getaddrinfo", functools.partial(self._stop, "uses the network")
        for name in ("connect", "listen"):
            yield socket.socket, name, functools.partial(self._stop, "uses the network")
        for path in self._training:
            module_name, _, attributes = path.partition(":")
            *parents, name = attributes.split(".")
            owner = functools.reduce(lambda o, part: getattr(o, part, None), parents, sys.modules.get(module_name))
            if owner is not None and hasattr(owner, name):
                yield owner, name, functools.partial(self._stop, TRAINS)

    def audit(self, event: str, args: Sequence[Any]) -> None:
        if not self._is_watching():
            return
        if event in _CHANGES_A_FILE or (event == "open" and args[2] & _WRITE_FLAGS):
            self._require_writable(args[0], _real(args[0]))
        elif event in _CHANGES_A_NAME and (event == "shutil.rmtree" or args[-1] in (None, -1)):
            # With a folder's descriptor it is a step of `rmtree`, which has been judged as a whole.
            for path in (args[position] for position in _CHANGES_A_NAME[event]):
                self._require_writable(path, _real(path, follow=False))
        elif event in _STARTS_A_PROGRAM:
            self._stop("starts another program")
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp") and os.path.dirname(args[0]) == tempfile.tempdir:
            self._places.allow(args[0])
        elif event == "sqlite3.connect" and self._copies:
            self._copies.keep(args[0])

    def _stop(self, deed: str, *_: Any, **__: Any) -> None:
        if self._is_strict and not self._is_a_librarys_own():
            self.stops.append((threading.current_thread(), deed))
            raise Stopped(deed)

    def _start_program(self, command: Any) -> None:
        """By convention, the last word of a command is what it writes."""
        words = command if isinstance(command, (list, tuple)) else str(command).split()
        try:
            self._stop("starts another program")
        except Stopped:
            self._note_unwritten(_real(words[-1]) if words else None)
            raise

    def _note_unwritten(self, path: Optional[str]) -> None:
        if path and path not in self._inputs and not self.has_trained:
            self._dropped.add(path)

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """A log goes nowhere, so that the statement which opens it can go on. So does what `forward` saves."""
        path = _real(file)
        if not set(mode) & set("wax+"):
            if path in self._dropped and self._runs_users_code and not self._is_a_librarys_own():
                deed = "reads {}, which the script would have written".format(os.fsdecode(file))
                self._stop(deed)
                raise Stopped(deed)
            return None
        if "opener" in kwargs or self._is_writable(file, path):  # an opener chooses the path itself
            return None
        if "r" in mode or path in self._inputs or ("b" in mode and self._is_strict):
            self._require_writable(file, path)
        self.harmless.append(os.fsdecode(file))
        self._dropped.add(str(path))
        return lambda: original(os.devnull, mode.replace("x", "w"), *args, **kwargs)

    def _make_folder(self, _original: Any, path: Any, *_: Any, **__: Any) -> Any:
        if self._is_writable(path, _real(path)):
            return None
        if not os.path.isdir(path):
            self.harmless.append(os.fsdecode(path))
        return lambda: None

    def _require_writable(self, file: Any, path: Optional[str]) -> None:
        """The script is stopped. A library that acts by itself gets the error that it expects of a read-only folder."""
        if not self._is_writable(file, path) and not _probes_the_temporary_folder():
            self._note_unwritten(path)
            self._stop("writes to {}".format(os.fsdecode(file)))
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fsdecode(file))

    def _is_writable(self, file: Any, path: Optional[str]) -> bool:
        return path is None or os.fsdecode(file) in ("/dev/stdout", "/dev/stderr") or self._places.is_writable(path)

    def _is_a_librarys_own(self) -> bool:
        """Whether a library does this as it is imported, or to fetch a model, or we do it to keep a copy."""
        codes = []
        for frame in _callers():
            if self._is_users(frame.f_code.co_filename):
                break
            codes.append(frame.f_code)
        if any(code.co_name == "<module>" or code is Copies.keep.__code__ for code in codes):
            return True
        is_data = any(os.sep + "datasets" + os.sep in code.co_filename for code in codes)
        return not is_data and any(_FETCHES_A_MODEL.search(c.co_name) and "save" not in c.co_name for c in codes)


_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_AUDITED = {"open", "sqlite3.connect", "tempfile.mkstemp", "tempfile.mkdtemp"}.union(
    _CHANGES_A_NAME, _CHANGES_A_FILE, _STARTS_A_PROGRAM
)


def _listen(guard: Guard) -> None:
    _guards.add(guard)
    _add_audit_hook()


@functools.lru_cache(maxsize=None)
def _add_audit_hook() -> None:
    """A hook cannot be removed, so there is one for all guards. Python has had them since 3.8."""

    def hook(event: str, args: Sequence[Any]) -> None:
        if event in _AUDITED:
            for guard in list(_guards):
                guard.audit(event, args)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)


def _probes_the_temporary_folder() -> bool:
    """`TemporaryFile` opens the folder itself, to make a file with no name."""
    return any(frame.f_globals is vars(tempfile) and frame.f_code.co_name == "TemporaryFile" for frame in _callers())


def _callers() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _real(file: Any, follow: bool = True) -> Optional[str]:
    """None for a descriptor, which is open already. Without `follow`, a link stands for itself."""
    if not isinstance(file, (str, bytes, os.PathLike)):
        return None
    folder, name = os.path.split(os.fsdecode(file).rstrip("/") or "/")
    return os.path.realpath(os.path.join(folder, name)) if follow else os.path.join(os.path.realpath(folder), name)
