"""Reading a .npz file without loading it, and without pickle."""

from __future__ import annotations

import functools
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from onnxport.graph import require_size, require_unpacked
from onnxport.plugin import InvalidError
from onnxport_chainer.loading.weights import Stored, Weights

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError)
_BAD_HEADER = (SyntaxError, TokenError, TypeError, IndexError, NotImplementedError, RuntimeError)
_HEADER, _PIECE = 1 << 14, 1 << 18


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_BAD_HEADER) as error:
        message = f"this .npz file is damaged or cut short ({str(error)[:200]}). Download or save it again."
        raise InvalidError("corrupt_file", message, file=path) from None


def read_npz(weights: Weights) -> None:
    path = weights.path.absolute()
    with _reading(weights.path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            message = "this is a zip archive, not Chainer's .npz. Unpack it and pass the weights inside."
            raise InvalidError("archive", message, file=weights.path)
        data = weights.mapped(str(path))
        # A snapshot is mostly the optimizer's state.
        wanted = [member for member in members if "/optimizer:" not in member.filename]
        require_unpacked(sum(member.file_size for member in wanted), weights.path)
        starts = {member: _start_of(member, data) for member in wanted}
        plain = [member for member in wanted if member.compress_type == zipfile.ZIP_STORED]
        for member in plain:
            stream = io.BytesIO(data[starts[member] :][: min(member.file_size, _HEADER)])
            weights.arrays[member.filename[:-4]] = _describe(stream, member, path, starts[member])
        if packed := {member: data[starts[member] :] for member in wanted if member.compress_type}:
            _inflate(packed, weights)
    weights.check = functools.partial(_check_sums, weights.path, {member: data[starts[member] :] for member in plain})


def _start_of(member: zipfile.ZipInfo, data: memoryview) -> int:
    if not 0 <= member.header_offset < len(data):
        raise ValueError(f"{member.filename} lies outside the file")
    start = member.header_offset + 30 + sum(struct.unpack_from("<HH", data, member.header_offset + 26))
    if start + (member.compress_size if member.compress_type else member.file_size) > len(data):
        raise ValueError(f"{member.filename} runs past the end")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is packed in a way that NumPy does not use")
    return int(start)


def _describe(stream: IO[bytes], member: zipfile.ZipInfo, file: Path, start: int) -> Stored | None:
    """Reads the header. None for an array of objects, which is how an unset parameter is saved."""
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    size = stream.read(2 if is_first_version else 4)
    shape, is_fortran, dtype = _parse_header(
        size + stream.read(min(int.from_bytes(size, "little"), 1 << 13)), len(size)
    )
    if dtype.kind not in "biuf":
        return None
    if stream.tell() + require_size(shape, member.filename, file, stored=True) * dtype.itemsize > member.file_size:
        raise ValueError(f"{member.filename} holds less than its shape needs")
    return Stored(str(file), start + stream.tell(), dtype.str, shape, "F" if is_fortran else "C")


@functools.lru_cache(maxsize=256)
def _parse_header(header: bytes, width: int) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """Parsing is slow, and a network has few distinct shapes."""
    read = np.lib.format.read_array_header_1_0 if width == 2 else np.lib.format.read_array_header_2_0
    return read(io.BytesIO(header))


def _inflate(packed: dict[zipfile.ZipInfo, memoryview], weights: Weights) -> None:
    """On all cores, since zlib lets go of the interpreter. zipfile would do it under one lock, with more copies."""
    scratch = weights.scratch_file()
    scratch.write_bytes(b"\0")
    members = sorted(packed, key=lambda member: -member.file_size)

    def inflate(member: zipfile.ZipInfo, start: int) -> bytes:
        """Returns the first bytes, which hold the array's header."""
        first, size, checksum = b"", 0, 0
        with open(scratch, "r+b") as target:
            target.seek(start)
            for piece in _pieces(packed[member][: member.compress_size]):
                first, size = first + piece[: _HEADER - len(first)], size + len(piece)
                if size > member.file_size:
                    break
                checksum = zlib.crc32(piece, checksum)
                target.write(piece)
        if (size, checksum) != (member.file_size, member.CRC):
            raise ValueError(f"the size or the checksum of {member.filename} is wrong")
        return first

    starts = np.cumsum([0] + [member.file_size // 64 * 64 + 64 for member in members]).tolist()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for member, start, first in zip(members, starts, pool.map(inflate, members, starts), strict=False):
            stored = _describe(io.BytesIO(first), member, weights.path, start)
            weights.arrays[member.filename[:-4]] = stored and replace(stored, file=str(scratch))


def _pieces(packed: memoryview) -> Iterator[bytes]:
    """Small enough to stay in the processor's cache until they are summed and written."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for start in range(0, len(packed), _PIECE):
        yield inflater.decompress(packed[start : start + _PIECE], 2 * _PIECE)
        while inflater.unconsumed_tail and not inflater.eof:
            yield inflater.decompress(inflater.unconsumed_tail, 2 * _PIECE)
    yield inflater.flush()


def _check_sums(path: Path, data: dict[zipfile.ZipInfo, memoryview]) -> None:
    with _reading(path):
        for member, rest in data.items():
            if zlib.crc32(rest[: member.file_size]) != member.CRC:
                raise ValueError(f"the checksum of {member.filename} is wrong")
