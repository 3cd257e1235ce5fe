"""Going through the files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from onnxport._base.problems import Problem

_PACKAGING = ("__MACOSX", "__pycache__")


def folders_under(
    root: str, warnings: list[Problem], skip: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with the names of its files, in order. Hidden ones are passed over, as are folders that `skip` names.

    Links are followed last, so a folder that has several paths comes once, and by its real path if it can.
    """
    real = Path(os.path.realpath(root))
    seen, folders, links = {os.fspath(above) for above in real.parents}, [root], list[str]()
    while folders or links:
        folder = folders.pop() if folders else links.pop(0)
        if (place := os.path.realpath(folder)) in seen:
            continue
        seen.add(place)
        try:
            with os.scandir(folder) as listed:
                entries = sorted((x for x in listed if not x.name.startswith(".")), key=lambda entry: entry.name)
        except OSError as error:
            message = f"this folder was left out: {error.strerror}. Check its permissions."
            warnings.append(Problem("unreadable_file", message, folder))
            continue
        names, inner = list[str](), list[str]()
        for entry in entries:
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                names.append(entry.name)
            elif entry.name not in _PACKAGING and not skip(entry.path):
                (links if entry.is_symlink() else inner).append(entry.path)
        folders += reversed(inner)
        yield folder, names
