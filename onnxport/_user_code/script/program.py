"""Running a script as Python would, until it ends or is stopped."""

import contextlib
import gc
import io
import os
import runpy
import sys
import tempfile
import threading
import traceback
from typing import Any, Dict, List, Optional

from ..failures import missing_package, one_line

_EXIT = os._exit


class Program:
    """`words` are what follows `python` on a command line. `variables` restore the user's own environment."""

    def __init__(self, words: List[str], variables: Dict[str, Optional[str]]) -> None:
        self._words, self._variables = words, variables
        self._folder, self._threads = os.getcwd(), set(threading.enumerate())
        self._ours = {name: os.environ.get(name) for name in variables}
        self._process = os.getpid()
        self.is_over = threading.Event()
        self.ending: Dict[str, Any] = {}
        """Its `kind` is ended, failed, or the reason for which the script was stopped."""

    def run(self) -> None:
        """Call it in the main thread, which signals and windows need. It returns only if the script ends by itself."""
        self._threads |= set(threading.enumerate())
        _set_variables(self._variables)
        sys.dont_write_bytecode = True
        vars(os)["_exit"] = self._exit
        try:
            self._execute()
        except BaseException as error:
            failure = _failure(error)
        else:
            failure = None
        for thread in set(threading.enumerate()) - self._threads:
            if not (thread.daemon or failure or thread.name.startswith("ThreadPoolExecutor")):  # a pool only idles
                thread.join()
        self._end(failure or {"kind": "ended"})

    def _execute(self) -> None:
        if self._words[0] == "-m":
            sys.argv = self._words[1:]
            sys.path.insert(0, self._folder)
            runpy.run_module(self._words[1], run_name="__main__", alter_sys=True)
            return
        sys.argv, path = list(self._words), os.path.abspath(self._words[0])
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        main = sys.modules["__main__"] = type(sys)("__main__")  # runpy would take it away again, with its classes
        main.__file__ = path
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))

    def stop(self, reason: str) -> None:
        """Halt the calling thread for good. An exception would run the script's `finally`, which may save a model."""
        self._end({"kind": reason})
        threading.Event().wait()

    def _exit(self, status: int) -> None:
        """In place of `os._exit`, which would end this process with the script."""
        caller = sys._getframe(1).f_code.co_filename
        if os.getpid() != self._process or not is_users(caller) or caller.startswith(_ONNXPORT):
            _EXIT(status)
        self._end(_failure(SystemExit(status)) or {"kind": "ended"})
        threading.Event().wait()

    def _end(self, ending: Dict[str, Any]) -> None:
        if not self.is_over.is_set():
            self.ending = ending
            self.is_over.set()

    def wait(self) -> None:
        """Afterwards the script's files hold what it has written, and paths start from the user's folder again."""
        self.is_over.wait()
        for item in gc.get_objects():
            if type(item) in (io.TextIOWrapper, io.BufferedWriter):
                with contextlib.suppress(ValueError, OSError):
                    item.flush() if item.writable() else None
        os.chdir(self._folder)
        vars(os)["_exit"] = _EXIT
        _set_variables(self._ours)


def _set_variables(variables: Dict[str, Optional[str]]) -> None:
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    tempfile.tempdir = None


def _failure(error: BaseException) -> Optional[Dict[str, Any]]:
    if isinstance(error, SystemExit) and not error.code:
        return None
    frames = traceback.extract_tb(error.__traceback__)
    lines = [(frame.filename, frame.lineno) for frame in frames if is_users(frame.filename)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno))
    where = "{}:{}".format(os.path.basename(lines[-1][0]), lines[-1][1]) if lines else None
    failure: Dict[str, Any] = {"kind": "failed", "cause": one_line(error), "where": where}
    if isinstance(error, SystemExit):
        failure["cause"] = "it exits with {!r}".format(error.code)
    else:
        shown = (frame for frame in frames if not frame.filename.startswith((_OURS, "<frozen")))
        with contextlib.suppress(Exception):  # the script may have closed or replaced the stream
            sys.stderr.writelines(
                traceback.format_list(list(shown)) + traceback.format_exception_only(type(error), error)
            )
    if isinstance(error, ModuleNotFoundError) and error.name:
        failure["package"] = missing_package(error.name, where).package
    return failure


_OURS = os.path.dirname(os.path.abspath(__file__))
_ONNXPORT = os.path.dirname(os.path.dirname(_OURS)) + os.sep


def is_users(file: str) -> bool:
    return "-packages" + os.sep not in file and not file.startswith((_OURS, os.path.dirname(os.__file__), "<"))
