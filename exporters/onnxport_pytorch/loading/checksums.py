"""Refusing a damaged or oversized checkpoint. PyTorch's files are zip archives, whose checksums it ignores."""

from __future__ import annotations

import os
import zipfile
import zlib

from onnxport.graph import require_unpacked
from onnxport.plugin import InvalidError, Job
from onnxport_pytorch.loading.recognition import kind_of

_CHUNK = 1 << 20


def require_intact(job: Job) -> None:
    for path in (job.source, job.weights):
        is_archive = path and os.path.isfile(path) and kind_of(path) in ("zip", "torchscript", "program")
        if is_archive and (member := _damaged_member(str(path))):
            message = f"the file is damaged: {member} fails its checksum."
            raise InvalidError("corrupt_file", message, advice="Download or save it again.", file=path)


def _damaged_member(path: str) -> str | None:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return None  # PyTorch's reader will say what is wrong
    with archive:
        require_unpacked(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            if member.CRC == 0:  # `torch.save` can be told to leave the checksums out
                continue
            try:
                with archive.open(member) as stream:
                    while stream.read(_CHUNK):
                        pass
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
                return member.filename
    return None
