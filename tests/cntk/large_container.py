"""Rewriting a v2 file into the container that CNTK uses from 2 GB on."""

import struct

from onnxport._formats.wire import field_header, fields

# For each kind of message, the fields that lead towards arrays, and the kind that each holds.
_NESTED = {
    "dictionary": {2: "entry"},
    "entry": {2: "value"},
    "value": {11: "vector", 12: "dictionary", 13: "array"},
    "vector": {1: "value"},
    "array": {},
}


def to_large_container(content):
    data, arrays = memoryview(content), []

    def rewrite(parts, kind):
        message = b""
        for part in parts:
            if kind == "array" and part.number in (4, 5):
                arrays.extend(run.view() for run in part.fields())
            elif part.number in _NESTED[kind]:
                inner = rewrite(part.fields(), _NESTED[kind][part.number])
                message += field_header(part.number, len(inner)) + inner
            else:
                message += data[part.offset : part.end]
        return message

    message = rewrite(fields(data), "dictionary")
    return b"".join([b"ktnc", struct.pack("<I", len(message)), message, *arrays])
