"""Reading an HDF5 file that may be damaged or hostile. Nothing outside the file is ever read."""

from __future__ import annotations

import faulthandler
import gc
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import numpy as np

from onnxport._base.limits import require_nesting, require_nodes, require_size
from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Array

T = TypeVar("T")

MAGIC = b"\x89HDF"
_SECONDS, _SLOWEST_RATE = 5, 10**6
"""Reading may take so much of the processor's time, and a second more for so many bytes of the file."""
_MOST_WAITING = 10
"""A trial that waits so many times as long, for a lock or a slow disk, is ended and says nothing about the file."""
_OUTSIDE = "Only what the file itself holds is read. Save the model again as one file."


@dataclass
class Contents:
    """h5py's objects by their paths, which have no slash in front. The root group's is empty."""

    file: StrPath
    size: int
    """Of the HDF5 data, in bytes."""
    groups: dict[str, Any] = field(default_factory=dict)
    datasets: dict[str, Any] = field(default_factory=dict)

    def arrays(self, paths: Iterable[str]) -> dict[str, Array]:
        """Read these datasets, unless they hold far more numbers than the file has bytes.

        That is so if they are compressed, left unwritten or linked twice.
        """
        datasets = {path: self.datasets[path] for path in paths}
        elements = pieces = 0
        for path, dataset in datasets.items():
            if dataset.shape is None or dataset.dtype.kind not in "biuf":
                raise ValueError(f"{path} is not an array of numbers")
            size = require_size(dataset.shape, "a stored array", self.file, stored=True)
            piece = dataset.chunks or dataset.shape
            elements += max(size, math.prod(piece))
            pieces += math.prod(-(-length // max(step, 1)) for length, step in zip(dataset.shape, piece, strict=True))
        require_size([max(elements - self.size, 0)], "the arrays, beyond what the file stores,", self.file)
        require_nodes(pieces, self.file)  # HDF5 takes time and memory for each chunk, however small
        return {path: np.asarray(dataset[()]) for path, dataset in datasets.items()}


def read(file: StrPath, reader: Callable[[Contents], T], member: BinaryIO | None = None) -> T:
    """What `reader` takes from the file. `member` holds the data if `file` is an archive.

    What h5py raises within `reader` is reported as damage. It is called twice, so it must change nothing.
    """
    import h5py

    def attempt() -> T:
        size = os.path.getsize(file) if member is None else member.seek(0, os.SEEK_END)
        with h5py.File(file if member is None else member, "r", locking=False) as root:
            contents = Contents(file, size, {"": root})
            _collect(contents, root, [], {root.id})
            return reader(contents)

    try:
        _rehearse(attempt, _SECONDS + os.path.getsize(file) / _SLOWEST_RATE)
        return attempt()
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        cause = f"the HDF5 file is damaged, or is not a model's: {error}."
        raise InvalidError("corrupt_file", cause, advice="Download or save it again.", file=file) from None


def _rehearse(attempt: Callable[[], object], seconds: float) -> None:
    """The HDF5 library crashes or loops on some damaged files, so a copy of this process goes first."""
    if sys.platform == "win32":
        return
    import resource

    # The copy must not finalise our garbage: freeing an ONNX Runtime session there waits for threads that it lacks.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about those threads
            child = os.fork()
        if child == 0:
            try:
                faulthandler.disable()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                for timer, number, limit in (
                    (signal.ITIMER_PROF, signal.SIGPROF, seconds),
                    (signal.ITIMER_REAL, signal.SIGALRM, _MOST_WAITING * seconds),
                ):
                    signal.signal(number, signal.SIG_DFL)
                    signal.setitimer(timer, limit)
                attempt()
            finally:
                os._exit(0)
    finally:
        if was_collecting:
            gc.enable()
    try:
        status = os.waitpid(child, 0)[1]
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) != signal.SIGALRM:
        raise OSError("the HDF5 library crashes on it, or does not come to an end")


def _collect(contents: Contents, group: Any, names: list[str], seen: set[object]) -> None:
    """A slash in a name makes nested groups. Soft links, which no framework writes, are not followed."""
    import h5py

    require_nesting(len(names), contents.file)
    require_nodes(len(seen) + len(contents.datasets) + len(group), contents.file)
    for name in group:
        path, link = "/".join([*names, name]), group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise InvalidError("outside_data", f"{path} links to another file.", advice=_OUTSIDE, file=contents.file)
        item = group[name] if isinstance(link, h5py.HardLink) else None
        if isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            contents.groups[path] = item
            _collect(contents, item, [*names, name], seen)
        elif isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                cause = f"the values of {path} are kept in another file."
                raise InvalidError("outside_data", cause, advice=_OUTSIDE, file=contents.file)
            contents.datasets[path] = item
