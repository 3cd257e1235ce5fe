"""Reading a model's files from a tar archive, such as SageMaker's `model.tar.gz`. Nothing is written to disk."""

from __future__ import annotations

import gzip
import math
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from onnxport.graph import head, require_unpacked
from onnxport.plugin import InvalidError
from onnxport_mxnet.recognition import GZIP_MAGIC, is_params, is_symbol

SHAPES_SUFFIX = "-shapes.json"
_CHUNK = 1 << 20
_MOST_PARSED = 1 << 23
"""Headers and JSON take many times their size once they are parsed, so they have a lower limit."""


def _require_parsable(size: int, what: str, archive: Path) -> None:
    if size > _MOST_PARSED:
        cause = f"{what} more than the limit of {_MOST_PARSED:,} bytes."
        raise InvalidError("limit_exceeded", cause, advice="Unpack it, and pass the symbol file.", file=archive)


class _Bounded:
    """The bytes of a tar archive. All that is not the content of a member counts as headers."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile, path: Path) -> None:
        self._stream, self.path = stream, path
        self._stored = self._unpacked = 0

    def admit(self, stored: int, unpacked: int) -> None:
        """Make room for a member. A sparse one unpacks to more than is stored of it."""
        self._stored += max(stored, 0)
        self._unpacked += max(stored, unpacked, 0)
        require_unpacked(self._unpacked, self.path)

    def read(self, size: int) -> bytes:
        _require_parsable(self._stream.tell() - self._stored, "its headers take", self.path)
        return self._stream.read(size)


@contextmanager
def _unpacking(path: Path) -> Iterator[_Bounded]:
    try:
        with gzip.open(path) if head(path, 3) == GZIP_MAGIC else open(path, "rb") as stream:
            yield _Bounded(stream, path)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        cause = f"the archive is damaged, or is no tar archive ({error})."
        raise InvalidError("bad_archive", cause, advice="Download it again.", file=path) from None


def _model_files(stream: _Bounded, most: float = math.inf) -> Iterator[tuple[PurePosixPath, bytes, IO[bytes]]]:
    """Each useful member's name, its first bytes, and the rest of it. macOS adds hidden twins, which are skipped.

    Members that start after `most` bytes are not looked at.
    """
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            stream.admit(archive.offset - member.offset_data, member.size)
            archive.pax_headers = {}  # tarfile would copy the global ones for every member
            name = PurePosixPath(member.name)
            if member.isfile() and not name.name.startswith(".") and (content := archive.extractfile(member)):
                start = content.read(4096)
                is_json = is_symbol(start) or name.name.endswith(SHAPES_SUFFIX)
                if is_json:
                    _require_parsable(member.size, f"its file {name.name} takes", stream.path)
                if is_json or is_params(start, name.name):
                    yield name, start, content
            if archive.offset > most:
                return


def holds_a_model(path: Path, most: float = math.inf) -> bool:
    try:
        with _unpacking(path) as stream:
            return any(is_symbol(start) or is_params(start) for _, start, _ in _model_files(stream, most))
    except InvalidError as error:  # to read an archive that is past the limit is to report it
        return error.problems[0].code == "limit_exceeded"


def read_archive(path: Path) -> dict[PurePosixPath, memoryview]:
    """The symbol, weight and shape files, by their names in the archive."""
    files = {}
    with _unpacking(path) as stream:
        for name, start, rest in _model_files(stream):
            content = bytearray(start)
            while chunk := rest.read(_CHUNK):
                content += chunk
            files[name] = memoryview(content).toreadonly()
        while stream.read(_CHUNK):  # gzip checks its checksum only at the end
            pass
    return files
