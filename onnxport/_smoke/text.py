"""Reading a manifest's TOML as people save it."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from onnxport._base.limits import MAX_NESTING, require_nesting
from onnxport._base.problems import InvalidError, Problem, StrPath
from onnxport._formats.sniff import require_file
from onnxport._formats.text import as_utf8

MAX_BYTES = 2**22
_KEY = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY}[ \t]*+){{{MAX_NESTING}}}")
"""tomllib takes quadratic time and memory over the parts of a dotted key."""
_SEPARATOR = re.compile(r'\\\\|\\(?!"|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})')


def read_text(path: StrPath, warnings: list[Problem]) -> str:
    with open(require_file(path), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES or b"\0" in as_utf8(data, "replace"):
        message = f"this is not a text file of up to {MAX_BYTES >> 20} MiB. Pass the TOML manifest."
        raise InvalidError("bad_manifest", message, file=path)
    return _decode(data, path, warnings).rstrip("\x1a")  # DOS tools end a file with Ctrl-Z


def read_toml(path: StrPath, path_keys: Iterable[str], warnings: list[Problem]) -> dict[str, Any]:
    """The file's tables. In the values of `path_keys`, a backslash separates folders."""

    def refuse(cause: str) -> InvalidError:
        return InvalidError("bad_manifest", cause, file=path)

    text = read_text(path, warnings) + "\n"
    if _DEEP_KEY.search(text):
        require_nesting(MAX_NESTING + 1, path)
    try:
        document = tomllib.loads(_forward_slashes(text, path_keys))
    except RecursionError:
        raise refuse("its lists or tables are nested too deeply. Check that the file is whole.") from None
    except ValueError as error:
        raise refuse(f"this is not valid TOML: {error}. {_faulty_line(text, str(error))}") from None
    _require_bounded(document, path)
    return document


def _faulty_line(text: str, error: str) -> str:
    """Quote the line with escapes, since the fault is often a curly quote or an odd space from a web page."""
    if found := re.search(r"\(at line ([0-9]+), column [0-9]+\)$", error):
        line = text.split("\n")[int(found[1]) - 1]
        return f"Correct the line {line[:120]!a}."
    return "Look for a quote or a bracket that is never closed."


def _decode(data: bytes, path: StrPath, warnings: list[Problem]) -> str:
    try:
        return as_utf8(data).decode()
    except UnicodeDecodeError:
        message = "it is not UTF-8, so it was read as Windows-1252, which garbles other alphabets. Save it as UTF-8."
        warnings.append(Problem("assumed_encoding", message, file=os.fspath(path)))
        return as_utf8(data, "replace").decode("cp1252", "replace")


def _forward_slashes(text: str, keys: Iterable[str]) -> str:
    r"""TOML would refuse "models\cat.pb", and would read "models\net.pb" as holding a line break."""
    string = r'"(?:[^"\\\n]|\\.)*+"'
    value = rf"(?:{string}|\[(?:[\s,]*+{string})++)"
    assignment = re.compile(rf"(?:^|[{{,])[ \t]*+(?:{'|'.join(keys)})[ \t]*+=[ \t]*+{value}", re.MULTILINE)
    return assignment.sub(lambda found: _SEPARATOR.sub("/", found[0]), text)


def _require_bounded(document: dict[str, Any], path: StrPath) -> None:
    """tomllib accepts values that Python can neither print nor send to another process."""
    pending: list[tuple[object, int]] = [(document, 0)]
    while pending:
        item, depth = pending.pop()
        require_nesting(depth, path)
        if isinstance(item, dict | list):
            pending += [(inner, depth + 1) for inner in (item.values() if isinstance(item, dict) else item)]
        elif isinstance(item, int) and item.bit_length() > 64:
            raise InvalidError("bad_manifest", "a number is longer than 64 bits. Use a smaller one.", file=path)
