"""Text files as people save them."""

from __future__ import annotations

import codecs
import re


def as_utf8(data: bytes, errors: str = "strict") -> bytes:
    """A text file's bytes with no byte order mark and with Unix line ends. UTF-16 is converted, under `errors`.

    Any other bytes stay as they are, for the caller to decode or refuse. No encoding is guessed from the words.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors).encode()
    elif re.match(rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}", data):
        # `json.detect_encoding` needs only one zero byte, so it takes a binary protobuf with an empty name for UTF-16.
        data = data.decode("utf-16-le" if data[0] else "utf-16-be", errors).encode()
    for line_end in (b"\r\r\n", b"\r\n", b"\r"):  # the first is CRLF that was written in text mode on Windows
        data = data.replace(line_end, b"\n")
    return data.removeprefix(codecs.BOM_UTF8)
