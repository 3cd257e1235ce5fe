"""Replacing an output only when the new one is good, and leaving nothing behind otherwise."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxport._base.locks import lock, unlock
from onnxport._base.open_files import move, release
from onnxport._base.problems import NO_SPACE, InvalidError, StrPath, UsageError
from onnxport._base.signals import held_back, unwinding_first

_PREFIX = ".onnxport-unfinished-output-"  # what has this name gets deleted, so nobody else must choose it


def destination(output: Path) -> Path:
    """Where a path leads once its folders have been made: `new/../name` does not exist before that."""
    return Path(os.path.realpath(output.parent), output.name)


@contextmanager
def writing(target: StrPath) -> Iterator[None]:
    """Blame `target`, not a temporary file, for a full disk or a read-only folder."""
    try:
        yield
    except OSError as error:
        advice = "Choose another path."
        if error.errno in NO_SPACE:
            advice = "Free some space, or choose another folder."
        elif isinstance(error, PermissionError):
            advice = "Check its permissions, close any program that has it open, or choose another path."
        elif isinstance(error, (FileExistsError, NotADirectoryError)):
            advice = "One of the folders in its path is a file. Choose another path."
        message = f"cannot be written: {error.strerror or error}. {advice}"
        raise InvalidError("cannot_write", message, file=target) from None


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """A private folder beside the file `target`."""
    real = destination(target)
    if real.is_dir():
        raise UsageError("bad_output_path", "the output is a folder. Name a file in it.", file=target)
    if real.exists() and not real.is_file():
        raise UsageError("bad_output_path", "the output is not a regular file. Name one.", file=target)
    with private_folder(target.parent, target) as stage:
        yield stage


@contextmanager
def private_folder(home: Path, target: Path) -> Iterator[Path]:
    """A folder in `home` in which to make `target`. It is removed on the way out, also if a signal ends the process.

    Those of runs that were killed are removed on the way in.
    """
    folders = [home.absolute(), *home.absolute().parents]
    created = [folder for folder in folders if not os.path.exists(os.path.realpath(folder))]
    stage = claim = None
    with unwinding_first():
        try:
            with writing(target):
                home.mkdir(parents=True, exist_ok=True)
                with exclusive(home):
                    _sweep(home)
                    stage = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
                    claim = _claim(stage, wait=True)
            yield stage
        finally:
            with held_back():
                if stage:
                    release(stage)
                    unlock(claim)
                    shutil.rmtree(stage, ignore_errors=True)
                for folder in created:
                    with suppress(OSError):
                        folder.rmdir()


@contextmanager
def replacing(target: StrPath) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block ends well."""
    final = Path(target)
    with staging(final) as stage, writing(final):
        yield stage / final.name
        release(stage)
        inherit_access(stage / final.name, final)
        move(stage / final.name, final)


def inherit_access(new: Path, old: Path) -> None:
    """Give `new` the mode of the file that it will replace, if there is one, and its owners as far as we may."""
    if old.exists():
        status = old.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
            with suppress(OSError):
                os.chown(new, owner, group)
        with suppress(OSError):  # some file systems have no modes
            shutil.copymode(old, new)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep out other onnxport processes, and hold back signals, for a few quick steps in `folder`."""
    claim = lock(folder, folder / f"{_PREFIX}lock", wait=True)
    with held_back():
        try:
            yield
        finally:
            unlock(claim)


def _sweep(folder: Path) -> None:
    for stage in filter(Path.is_dir, folder.glob(_PREFIX + "*")):
        if (claim := _claim(stage, wait=False)) is not None:
            shutil.rmtree(stage, ignore_errors=True)
            unlock(claim)


def _claim(stage: Path, *, wait: bool) -> int | None:
    return lock(stage, stage.with_name(f"{stage.name}.lock"), wait=wait)
