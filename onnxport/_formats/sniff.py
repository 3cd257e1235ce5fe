"""Opening a user's file, and saying what it is when it is no model."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path

from onnxport._base.problems import InvalidError, StrPath, did_you_mean

_UNPACK = "Unpack it and pass the model inside."
_SIGNATURES = (
    (0, b"version https://git-lfs", "lfs_pointer", "a Git LFS pointer, not the data. Run `git lfs pull` to get it."),
    (0, b"\x1f\x8b\x08", "archive", f"a gzip archive. {_UNPACK}"),
    (0, b"BZh", "archive", f"a bzip2 archive. {_UNPACK}"),
    (0, b"\xfd7zXZ\x00", "archive", f"an xz archive. {_UNPACK}"),
    (0, b"\x28\xb5\x2f\xfd", "archive", f"a zstd archive. {_UNPACK}"),
    (0, b"7z\xbc\xaf\x27\x1c", "archive", f"a 7-Zip archive. {_UNPACK}"),
    (0, b"Rar!\x1a\x07", "archive", f"a RAR archive. {_UNPACK}"),
    (257, b"ustar", "archive", f"a tar archive. {_UNPACK}"),
    (0, b"PK\x03\x04", "archive", f"a zip archive. {_UNPACK}"),
    (0, b"\x89PNG\r\n", "not_a_model", "a PNG image. Pass the model file."),
    (0, b"\xff\xd8\xff", "not_a_model", "a JPEG image. Pass the model file."),
)


def head(path: StrPath | None, size: int = 4096) -> bytes:
    """The first bytes of a regular file, or nothing if `path` is anything else. For recognising formats."""
    try:
        if path is None or not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return b""


def require_file(path: StrPath, *, allow_archive: bool = False) -> Path:
    """Raise unless `path` is a readable file that is not plainly something other than a model."""
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise InvalidError("not_a_file", f"this is {kind}. Pass the file itself.", file=path)
        with open(path, "rb") as file:
            start = file.read(1024)
    except FileNotFoundError:
        folder = Path(path).parent
        near = did_you_mean(Path(path).name, os.listdir(folder) if os.access(folder, os.R_OK) else ())
        raise InvalidError("missing_file", f"no such file.{near or ' Check the path.'}", file=path) from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"cannot be read: {cause}. Check the path and its permissions."
        raise InvalidError("unreadable_file", message, file=path) from None
    if not start:
        raise InvalidError("empty_file", "the file is empty. Download or save it again.", file=path)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html", b"<head", b"<?xml")):
        message = "this is an HTML or XML page, not a model. Download the raw file, not the page that shows it."
        raise InvalidError("html_page", message, file=path)
    for offset, signature, code, what in _SIGNATURES:
        if start.startswith(signature, offset) and not (allow_archive and code == "archive"):
            raise InvalidError(code, f"this is {what}", file=path)
    return Path(path)


def map_file(path: StrPath) -> memoryview:
    """The bytes of a file that passes `require_file`, mapped read-only."""
    with open(require_file(path), "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def is_safetensors(start: bytes) -> bool:
    """The length of a header in JSON, and that header."""
    return start[8:10] == b'{"' and start[4:8] == bytes(4)


def looks_like_onnx(path: str | None) -> bool:
    return starts_like_onnx(head(path, 3))


def starts_like_onnx(start: bytes) -> bool:
    """ONNX writers start with the IR version, which has been at least 3 since 2017."""
    return len(start) >= 3 and start[0] == 8 and 3 <= start[1] < 128 and start[2] & 7 in (0, 2)
