"""The photos that a user gives: files, folders of them, and images in memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from onnxport._base.problems import Problem, StrPath, UsageError, counted, listing
from onnxport._base.tree import folders_under


@runtime_checkable
class PillowImage(Protocol):
    """Stands for `PIL.Image.Image`, which is slow to import."""

    def getexif(self) -> object: ...


Photo = StrPath | PillowImage
Photos = Photo | Sequence[Photo]


def photo_name(photo: Photo, number: int | None = None) -> str:
    """`number` is its place in a list."""
    if isinstance(photo, PillowImage):
        return "image" if number is None else f"image[{number}]"
    return os.fspath(photo)


def as_list(photos: Photos | None) -> list[Photo]:
    return [] if photos is None else [photos] if isinstance(photos, str | os.PathLike | PillowImage) else list(photos)


def photos_given(photos: Photos | None, warnings: list[Problem]) -> list[Photo]:
    """Each folder becomes the photos in it."""
    found: list[Photo] = []
    for photo in as_list(photos):
        found += [photo] if isinstance(photo, PillowImage) else photo_files([os.fspath(photo)], warnings)
    return found


def photo_files(given: Iterable[str], warnings: list[Problem]) -> list[str]:
    """Each folder becomes the photos in it and below it, in order of name."""
    files = [file for name in given for file in (_photos_in(name, warnings) if os.path.isdir(name) else [name])]
    return list(dict.fromkeys(files))


def _photos_in(root: str, warnings: list[Problem]) -> list[str]:
    from onnxport._inputs.photo_reading import is_photo  # Pillow is slow to import

    photos, others = list[str](), list[str]()
    for folder, names in folders_under(root, warnings):
        for path in (os.path.join(folder, name) for name in names):
            (photos if is_photo(path) else others).append(path)
    if not photos:
        raise UsageError("no_photos", "the folder holds no photos. Name one with JPEG or PNG files.", file=root)
    if others:
        names = [os.path.relpath(path, root) for path in others]
        message = (
            f"{counted(len(others), 'file')} in it cannot be read as photos, and did not count: {listing(names, 4)}."
        )
        warnings.append(Problem("files_left_out", message, root, count=len(others)))
    return sorted(photos)
