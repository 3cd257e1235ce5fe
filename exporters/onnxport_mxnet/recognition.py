"""Telling MXNet's files by their first bytes."""

import re
import zlib
from contextlib import suppress

PARAMS_MAGIC = (0x112).to_bytes(8, "little") + bytes(8)
GZIP_MAGIC = b"\x1f\x8b\x08"
ZIP_MAGIC = b"PK\x03\x04"
_SYMBOL = re.compile(rb'\s*\{.*("arg_nodes"\s*:\s*\[|"nodes"\s*:\s*\[\s*\{.*"op"\s*:)', re.DOTALL)


def is_symbol(start: bytes) -> bool:
    """An editor may have added a byte order mark, or saved the text as UTF-16."""
    return _SYMBOL.match(start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")) is not None


def is_params(start: bytes, name: str = "") -> bool:
    """MXNet 2 saves NumPy's zip format, which only the file's name tells from any other zip archive."""
    return start.startswith(PARAMS_MAGIC) or (start.startswith(ZIP_MAGIC) and name.endswith(".params"))


def is_archive(start: bytes) -> bool:
    return start.startswith(GZIP_MAGIC) or start.startswith(b"ustar", 257)


def may_be_tar(start: bytes) -> bool:
    """Of an archive. A gzip file holds a tar archive if a header comes first."""
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=31).decompress(start, 512).startswith(b"ustar", 257)
    return True
