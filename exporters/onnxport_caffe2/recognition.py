"""Telling a Caffe2 net from other files by its first bytes."""

from __future__ import annotations

import re
from pathlib import Path

from onnxport.graph import head, map_file, textproto, wire
from onnxport.plugin import InvalidError, Job

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_COMMENT_OR_STRING = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'""")
_TEXT_FIELD = re.compile(r"\bop\s*+:?\s*+[\[{<]|\bexternal_input\s*+:")
_TEXT_SIGN = re.compile(rb"op\s*+:?\s*+[\[{<]")
_USUAL_NAMES = ("predict_net.pb", "predict_net.pbtxt", "init_net.pb", "init_net.pbtxt")


def is_caffe2(job: Job) -> bool:
    if job.predict or job.init:
        return True
    if job.source is None:
        return False
    path = Path(job.source)
    return bool(nets_in(path)) if path.is_dir() else is_net(path) or is_database(path)


def may_be_caffe2(path: str, start: bytes) -> bool:
    """A quick look, which rules out most files."""
    if start.startswith((b"\x0a", b"\x12")) and b"\x12" in start:  # a net starts with its name or an operator
        return True
    is_text_net = _TEXT_SIGN.search(start.replace(b"\0", b"")) and b"type" in start.replace(b"\0", b"")
    return bool(is_text_net or path.endswith(_USUAL_NAMES)) or _starts_like_database(start)


def nets_in(folder: Path) -> list[Path]:
    """Files with the usual names count whatever they hold, so that a damaged one is reported and not passed over."""
    return sorted(path for path in folder.iterdir() if has_net(path))


def has_net(path: Path) -> bool:
    return path.name.endswith(_USUAL_NAMES) or is_net(path)


def is_database(path: Path) -> bool:
    return _starts_like_database(head(path, 1024))


def _starts_like_database(start: bytes) -> bool:
    """A minidb starts with two lengths, a key, and a blob whose own name starts the key."""
    length = int.from_bytes(start[:4], "little")
    key, blob = start[8 : 8 + length], start[8 + length :]
    return 0 < length < 500 and blob[:1] == b"\n" and key.partition(b"#%")[0] in blob[: length + 3]


def is_text(path: Path) -> bool:
    """The binary form has a control character, the tag of a field, before each operator."""
    return not _CONTROL.search(textproto.decode(head(path, 1024)))


def is_net(path: Path) -> bool:
    if is_text(path):
        text = _COMMENT_OR_STRING.sub('""', textproto.decode(head(path, 1 << 16)))
        return bool(re.match(r'[\s"]*+\w++\s*+[:{<]', text) and _TEXT_FIELD.search(text))
    try:
        first = next((field for field in wire.fields(map_file(path)) if field.number != 1), None)
        return first is not None and first.number == 2 and _is_operator(first)
    except (wire.WireError, InvalidError):
        return False


def _is_operator(field: wire.Field) -> bool:
    """Caffe's V1 layers are field 2 too, and have a string in field 4, but their field 5 is a number."""
    parts = {part.number: part for part in field.fields() if part.number <= 5}
    return 4 in parts and all(part.kind == wire.BYTES for part in parts.values()) and parts[4].text().isidentifier()
