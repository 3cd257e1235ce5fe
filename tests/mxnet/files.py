"""Writing MXNet's files by hand, for the layouts that MXNet 1.9.1 no longer writes and for faulty ones."""

import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("weight_files.json")
"""Weight files that the real MXNet wrote, in hexadecimal."""
MATRIX = np.float32([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])


def load_stored():
    return {name: bytes.fromhex(text) for name, text in json.loads(STORED.read_text()).items()}


def array_bytes(array, version="0.12"):
    kind = {"float32": 0, "float16": 2}[array.dtype.name]
    sizes = struct.pack(f"<i{array.ndim}{'I' if version == '0.10' else 'q'}", array.ndim, *array.shape)
    start = {"0.10": b"", "0.11": struct.pack("<I", 0xF993FAC8), "0.12": struct.pack("<Ii", 0xF993FAC9, 0)}[version]
    return start + sizes + struct.pack("<iii", 2, 0, kind) + array.tobytes()


def params(arrays, version="0.12"):
    """An array may also be given as its bytes."""
    count = struct.pack("<Q", len(arrays))
    stored = b"".join(item if isinstance(item, bytes) else array_bytes(item, version) for item in arrays.values())
    names = b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays)
    return struct.pack("<QQ", 0x112, 0) + count + stored + count + names


def symbol(*operators, heads=(-1,), version=10901, variables=None):
    """Each operator is ("TYPE NAME INPUT...", attributes). An input is the latest node of that name, or a variable.

    With no `version`, the file has the layout of MXNet 0.8. `heads` counts the operators alone.
    """
    nodes, latest, positions = [], {}, []
    key, tail = ("attrs", [0]) if version else ("param", [])

    def add(kind, name, inputs, attributes):
        texts = {k: str(v) for k, v in attributes.items()}
        nodes.append({"op": kind, "name": name, key: texts, "inputs": [[index, 0, *tail] for index in inputs]})
        latest[name] = len(nodes) - 1

    for text, attributes in operators:
        kind, name, *inputs = text.split()
        for tensor in inputs:
            if tensor not in latest:
                add("null", tensor, [], (variables or {}).get(tensor, {}))
        add(kind, name, [latest[tensor] for tensor in inputs], attributes)
        positions.append(len(nodes) - 1)
    document = {"nodes": nodes, "arg_nodes": [], "heads": [[positions[head], 0, *tail] for head in heads]}
    return json.dumps(document | ({"attrs": {"mxnet_version": ["int", version]}} if version else {})).encode()


def archive(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
