"""Failures that the user can act on, and places in the user's code."""

import contextlib
import functools
import importlib.util
import os
import sys
import sysconfig
import traceback
from typing import Any, Dict, Optional, Tuple

_HERE = os.getcwd() + os.sep
_OURS = ("_process", "_user_code")
_HINTS = (
    ("dtype.kind == i", "If an input holds indices, give it a type, like --input x=batch,20:int32."),
    ("Invalid operation is performed", "Check the sizes and types in --input and --dim."),
    ("smaller than the window", "Give larger sizes in --input or --dim."),
    ("read-only", "A model that writes into a parameter or a result cannot be exported."),
    ("CUDA", "The model is traced on the CPU: leave out `to_gpu`."),
    ("'xrange'", "This file mixes Python 2 and 3: write `range`."),
    ("not supported anymore", "This is Chainer 1 code: remove that argument."),
)


class Failure(Exception):
    """`status` is one of onnxport's: invalid, usage, unsupported or unavailable."""

    def __init__(self, status: str, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.report: Dict[str, Any] = dict(details, status=status, code=code, message=message)


@functools.lru_cache(maxsize=None)
def _library_folders() -> Tuple[str, ...]:
    specs = [importlib.util.find_spec(name) for name in ("chainer", "numpy")]
    folders = [os.path.dirname(spec.origin) for spec in specs if spec and spec.origin]
    return (*(folder + os.sep for folder in [os.path.dirname(__file__), *folders]), "<")


@functools.lru_cache(maxsize=None)
def _users_file(path: str) -> Optional[str]:
    """The path as it is shown, or None for Chainer's, NumPy's, Python's and our own files."""
    if path.startswith(_library_folders()) or any(os.path.join("onnxport", part, "") in path for part in _OURS):
        return None
    if path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path:
        return None
    return path[len(_HERE) :] if path.startswith(_HERE) else path.rpartition("site-packages" + os.sep)[2]


def is_users_file(path: str) -> bool:
    """Whether this is the user's code or a library of models, and not Chainer's, NumPy's, Python's or ours."""
    return _users_file(path) is not None


def is_project_file(path: Optional[str]) -> bool:
    """Whether this is the user's own code, and not an installed library."""
    return bool(path and "-packages" not in path and _users_file(path))


def shown(path: str) -> str:
    return _users_file(path) or path


def calling_file() -> str:
    """The file that called the running function or link, past our wrappers and `Link.__call__`."""
    frame: Any = sys._getframe(1)
    while (
        frame.f_code.co_filename.startswith(_library_folders()[0]) or frame.f_globals.get("__name__") == "chainer.link"
    ):
        frame = frame.f_back
    return str(frame.f_code.co_filename)


def current_line() -> Optional[str]:
    """`file:line` of the user's innermost running code."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        file = _users_file(frame.f_code.co_filename)
        if file:
            return "{}:{}".format(file, frame.f_lineno)
        frame = frame.f_back
    return None


def explain(error: BaseException, doing: str) -> Failure:
    """An exception from the user's code, with their file and line."""
    if isinstance(error, Failure):
        return error
    with contextlib.suppress(Exception):  # the user's code may have closed the stream
        traceback.print_exception(type(error), error, error.__traceback__)
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    places = ["{}:{}".format(_users_file(file), line) for file, line in frames if _users_file(file)]
    where = places[-1] if places else None
    text = " ".join(str(error).split())[:400].rstrip(".")
    cause = "{} failed{}: {}: {}.".format(doing, " at " + where if where else "", type(error).__name__, text)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return Failure(
            "unavailable", "missing_package", cause, where=where, cause=cause, package=error.name.partition(".")[0]
        )
    hint = next((hint for sign, hint in _HINTS if sign in text), "Check that code, and --input and --arg.")
    return Failure("invalid", "model_code_failed", "{} {}".format(cause, hint), where=where, cause=cause)
