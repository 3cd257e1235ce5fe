"""A task folder: the record that says which files in it are ours, and replacing those files as a whole."""

from __future__ import annotations

import ctypes
import filecmp
import hashlib
import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from onnxport._base.open_files import move, release
from onnxport._base.problems import InvalidError, StrPath, UsageError, listing
from onnxport._base.staging import exclusive, inherit_access, private_folder, writing
from onnxport._formats.clients import SUBFOLDER, SUFFIXES
from onnxport._formats.ownership import data_files

RECORD = "onnxport.json"
_FORMAT = 1
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class TaskFolder:
    path: Path
    task: str
    framework: str
    files: Mapping[str, str]
    """Each file that onnxport wrote, by its path in the folder, with its fingerprint. The record is not listed."""
    source: Mapping[str, object] = field(default_factory=dict)
    """Where the model came from, such as the `repository` and its `commit`."""

    @property
    def models(self) -> list[Path]:
        """The graphs that do the task, without the lower precisions that lie beside them."""
        lowered = tuple(f"{suffix}.onnx" for suffix in SUFFIXES.values())
        return [self.path / name for name in self.files if name.endswith(".onnx") and not name.endswith(lowered)]

    @property
    def graph_folder(self) -> Path:
        is_nested = any(name.startswith(f"{SUBFOLDER}/") for name in self.files)
        return self.path / SUBFOLDER if is_nested else self.path


def is_task_folder(path: StrPath) -> bool:
    return os.path.isfile(os.path.join(path, RECORD))


def read_folder(path: StrPath) -> TaskFolder:
    if not is_task_folder(path):
        advice = "Name an ONNX file in it, or a folder that `onnxport export --task` wrote."
        raise UsageError("not_a_task_folder", f"the folder has no {RECORD}.", advice=advice, file=path)
    record = Path(path, RECORD)
    try:
        found = json.loads(record.read_bytes())
        if found["format"] > _FORMAT:
            raise InvalidError("bad_task_folder", "a newer onnxport wrote it. Update onnxport.", file=record)
        files, source = dict(found["files"].items()), dict(found.get("source", {}).items())
        folder = TaskFolder(Path(path), str(found["task"]), str(found["framework"]), files, source)
        if any(PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts for name in folder.files):
            raise ValueError("it lists a file outside the folder")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        message = f"the file is damaged ({type(error).__name__}: {error})."
        raise InvalidError("bad_task_folder", message, advice="Export into a new folder.", file=record) from None
    return folder


def require_complete(folder: TaskFolder) -> None:
    if missing := [name for name in folder.files if not (folder.path / name).is_file()]:
        message = f"the folder lacks {listing(missing)}. Copy the whole folder, or export it again."
        raise InvalidError("missing_file", message, file=folder.path)


def refuse_foreign(target: Path, names: Iterable[str], new: Path | None = None) -> set[str]:
    """Raise if writing these files would destroy one that is not ours, and otherwise return those that are ours.

    An equal file in `new` destroys nothing.
    """
    real = target.resolve()  # `new/../name` exists as soon as `new` has been made
    ours = _ours(real)
    taken = [
        name
        for name in names
        if (os.path.lexists(old := real / name) and name not in ours)
        and not (new and old.is_file() and filecmp.cmp(old, new / name, shallow=False))
    ]
    if taken:
        message = f"it holds {listing(taken)}, which onnxport did not write, or which was changed or put to use since."
        advice = "Move that away, or choose another folder."
        raise UsageError("output_not_ours", message, advice=advice, file=target)
    return ours


@contextmanager
def replacing_folder(
    target: Path,
    task: str,
    framework: str,
    source: Mapping[str, object] | None = None,
    *,
    only: Collection[str] | None = None,
) -> Iterator[Path]:
    """An empty folder to fill. If the block ends well, its files replace those that we wrote in `target` before.

    With `only`, the earlier files stay, except those that it names and those that have a new version.
    """
    if os.path.lexists(target) and not target.is_dir():
        raise UsageError("bad_output_path", "the output is a file, but a task needs a folder. Name one.", file=target)
    real = target.resolve()
    can_move = not real.exists() or not (
        os.path.ismount(real) or Path.cwd().is_relative_to(real) or not os.access(real.parent, os.W_OK)
    )
    home = real.parent if can_move else real
    with private_folder(home, target) as stage:
        new = stage / "new"
        new.mkdir()
        yield new
        release(stage)
        with writing(target):
            files = {name: _fingerprint(new / name) for name in _names_in(new)}
            with exclusive(home):
                earlier = {} if only is None else read_folder(real).files
                kept = {name: mark for name, mark in earlier.items() if name not in (*files, *(only or ()))}
                record = {"format": _FORMAT, "task": task, "framework": framework, "source": dict(source or {})}
                text = json.dumps(record | {"files": dict(sorted((kept | files).items()))}, indent=2)
                (new / RECORD).write_text(text + "\n", encoding="utf-8")
                ours = refuse_foreign(target, [*files, RECORD], new) - kept.keys()
                for name in (*files, RECORD):
                    inherit_access(new / name, real / name)
                if not real.exists():
                    move(new, real)
                elif not (can_move and _holds_only(real, ours) and _exchange(new, real)):
                    _swap_files(new, real, stage / "old", ours)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _fingerprint(file: Path) -> str:
    with open(file, "rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"


def _is_unchanged(file: Path, fingerprint: str, record: Path) -> bool:
    """Release 0.2.0 stored only the size of a large file. An edit made such a file newer than the record."""
    if fingerprint.startswith("size:"):
        return fingerprint == f"size:{file.stat().st_size}" and file.stat().st_mtime <= record.stat().st_mtime
    return _fingerprint(file) == fingerprint


def _ours(folder: Path) -> set[str]:
    """The files of an earlier export that are still as we wrote them, and that no model of the user's reads."""
    if not is_task_folder(folder):
        return set()
    unchanged = {
        name
        for name, fingerprint in read_folder(folder).files.items()
        if (file := folder / name).is_file()
        and file.resolve() == file
        and _is_unchanged(file, fingerprint, folder / RECORD)
    }
    paths = {folder / name for name in unchanged}
    others = (path for home in {folder, *(p.parent for p in paths)} for path in home.iterdir() if path not in paths)
    needed = {data.resolve() for model in others for data in data_files(model)}
    return {RECORD} | {name for name in unchanged if folder / name not in needed}


def _holds_only(folder: Path, names: Iterable[str]) -> bool:
    paths = {path for name in names for path in (folder / name, *(folder / name).parents)}
    return all(path in paths for path in folder.rglob("*"))


def _exchange(new: Path, old: Path) -> bool:
    """Swap two folders in one step, which Linux can do on most file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    inherit_access(new, old)
    return bool(rename(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old), _RENAME_EXCHANGE) == 0)


def _swap_files(new: Path, folder: Path, old: Path, ours: set[str]) -> None:
    """Move our old files out and the new ones in, and undo it all on an error. Other files are not touched.

    The graphs leave first and come last, so that no client can load a mixture of two models.
    """
    leaving = sorted(ours, key=lambda name: (not name.endswith(".onnx"), name == RECORD))
    coming = sorted(_names_in(new), key=lambda name: (name.endswith(".onnx"), name != RECORD))
    moves = [(folder / name, old / name) for name in leaving]
    moves += [(new / name, folder / name) for name in coming if name in ours or not (folder / name).exists()]
    done = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            move(source, destination)
            done.append((source, destination))
    except OSError:
        for source, destination in reversed(done):
            move(destination, source)
        raise
    for subfolder in {(folder / name).parent for name in leaving} - {folder}:
        with suppress(OSError):
            subfolder.rmdir()
