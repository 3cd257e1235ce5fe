"""Importing and patching PyTorch and the model zoos, which are optional and slow to load, and quoting their errors."""

from __future__ import annotations

import gc
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from onnxport._process.envs.store import pip_command
from onnxport._user_code.failures import missing_package
from onnxport.plugin import UnavailableError

_EXTRAS = {"timm": "timm", "transformers": "hf", "peft": "hf"}
_LONGEST_CAUSE = 300
_ABSENT = object()

TORCH_LOCK = threading.RLock()
"""PyTorch's exporters, random generator and backend switches are global, so threads take turns with them."""


def require(name: str, extra: str = "pytorch") -> Any:
    """Import a library, or raise with the command that installs it: its own extra, or else `extra`."""
    _only_read_from_the_hub()
    try:
        with TORCH_LOCK, collector_paused():
            is_new, library = name not in sys.modules, import_module(name)
            if is_new and not gc.get_freeze_count():
                gc.freeze()  # with the next line, this files a million new objects as old without a look at each
                gc.unfreeze()
            return library
    except (ImportError, OSError, RuntimeError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == name
        cause = "is not installed" if missing else f"cannot be imported ({cause_of(error)})"
        command = pip_command(f"onnxport[{_EXTRAS.get(name, extra)}]")
        raise UnavailableError("not_installed", f"{name} {cause}. Run: {command}") from None


def require_libraries_of(error: BaseException) -> None:
    """Raise with the command that installs it, if the error comes from an optional library that is missing."""
    link: BaseException | None = error
    while link is not None:
        names = []
        if isinstance(link, ModuleNotFoundError) and link.name and not _is_installed(link.name.partition(".")[0]):
            names = [str(missing_package(link.name, None).package)]
        elif isinstance(link, ImportError):  # Transformers names the library only in its text
            advised = re.findall(r"pip install +(?:-\S+ +)*['\"]?(\w[\w-]*(?:[<>=]=?[\d.]*\d)?)", str(link))
            listed = re.search(r"not found in your environment: ([\w, ]+)", str(link))
            modules = listed[1].split(", ") if listed else []
            names = [str(missing_package(name, None).package) for name in modules] or advised[:1]
        if names:
            message = f"this model needs {' and '.join(names)}, which Python cannot find."
            raise UnavailableError("not_installed", message, advice=f"Run: {pip_command(*names)}") from error
        link = link.__cause__ or link.__context__


def _is_installed(package: str) -> bool:
    return package.startswith("transformers_modules") or sys.modules.get(package) is not None


def _only_read_from_the_hub() -> None:
    """By default the libraries report on their use, and ask a bot to convert a repository's `.bin` weights."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="true")
    if constants := sys.modules.get("huggingface_hub.constants"):  # it read the environment when it was imported
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True


def require_torch(extra: str) -> None:
    require("torch", extra)
    require("onnxscript", extra)


@contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Replace an attribute of a class or module within the block. One that was only inherited is inherited again."""
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing make millions of objects and little garbage, so collecting costs a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importable(folders: Iterable[Path]) -> Iterator[None]:
    """As when Python runs a script there, but leaving no bytecode behind."""
    added = [str(folder) for folder in folders]
    sys.path[:0] = added
    try:
        with patched(sys, "dont_write_bytecode", sys.dont_write_bytecode or bool(added)):
            yield
    finally:
        for folder in added:
            if folder in sys.path:
                sys.path.remove(folder)


def root_of(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def cause_of(error: BaseException) -> str:
    """One line on what went wrong. PyTorch wraps its errors in pages of advice, and TorchScript puts the cause last."""
    root = root_of(error)
    lines = [line.strip() for line in re.sub(r"\x1b\[[0-9;]*m", "", str(root)).splitlines() if line.strip()]
    if not lines:
        return type(root).__name__
    line = lines[-1] if "TorchScript interpreter" in lines[0] else f"{type(root).__name__}: {lines[0]}"
    line = line.partition("[Caused by the value")[0]
    return line[:_LONGEST_CAUSE].rstrip(".: ") + ("..." if len(line) > _LONGEST_CAUSE else "")
