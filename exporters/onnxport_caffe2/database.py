"""Caffe2's minidb files: the weights that `Save` writes, and the whole models that `save_to_db` writes."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from onnxport.graph import Array, InvalidNode, Op, SourceNode, listing, map_file, require_nodes, require_size, wire
from onnxport.plugin import InvalidError, TensorSpec
from onnxport_caffe2.reader import Net, Operator, grouped, parse_net
from onnxport_caffe2.recognition import is_database

_META = "!!META_NET_DEF"
_FILLS = {
    1: ("GivenTensorFill", 3),
    2: ("GivenTensorIntFill", 4),
    5: ("GivenTensorBoolFill", 4),
    10: ("GivenTensorInt64Fill", 10),
    13: ("GivenTensorDoubleFill", 9),
}
"""For each of Caffe2's type codes, the fill that makes such a tensor and the field that holds its values."""

Blob = dict[int, list[wire.Field]]


@dataclass(kw_only=True)
class Loaded(Operator):
    """A fill that stands for one blob of a database."""

    database: Path
    key: str


class Database:
    """A record is two 32-bit lengths, a key and a BlobProto. A large tensor is spread over several records."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.blobs: dict[str, list[Blob]] = defaultdict(list)
        with wire.parsing(path, "a Caffe2 minidb"):
            for count, _ in enumerate(_records(map_file(path)), 1):
                require_nodes(count, path)
            for key, fields in _records(map_file(path)):
                self.blobs[key.partition("#%")[0]].append(grouped(fields))

    def fill(self, key: str, name: str) -> Loaded:
        """The blob `key` as an operator that writes `name`."""
        if key not in self.blobs:
            cause = f"the database lacks the blob {key!r}, and holds {listing(self.blobs, 4)}."
            raise InvalidError("missing_weights", cause, advice="Pass this network's own database.", file=self.path)
        with wire.parsing(self.path, "a Caffe2 minidb"):
            parts = [grouped(blob[3][-1].fields()) for blob in self.blobs[key] if blob[3]]
            code = parts[0][2][-1].integer() if parts and parts[0][2] else 1
            if not parts or code not in _FILLS:  # it is reported as unsupported only if the net reads it
                return Loaded("Load", name, [], [name], database=self.path, key=key)
            kind, number = _FILLS[code]
            shape = [size for field in parts[0][1] for size in field.integers()]
            pieces = [_values(field) for part in sorted(parts, key=_start) for field in part[number]]
        require_size(shape, f"the blob {key!r}", self.path, stored=True)
        values = pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros(0, np.int8), *pieces])
        return Loaded(kind, name, [], [name], {"shape": shape, "values": values}, database=self.path, key=key)

    def as_init_net(self) -> Net:
        return Net(self.path, False, nodes=[self.fill(key, key) for key in self.blobs if key != _META], content=b"")

    def model(self) -> tuple[Net, Net, dict[str, TensorSpec]]:
        """The predict net, the init net and the inputs."""
        if _META not in self.blobs:
            advice = "Pass the predict net, and this file as --weights."
            raise InvalidError("not_a_model", "the database holds weights, but no net.", advice=advice, file=self.path)
        with wire.parsing(self.path, "a Caffe2 minidb"):
            meta = grouped(field for content in self.blobs[_META][0][4] for field in content.fields())
            lists, nets = ([grouped(entry.fields()) for entry in meta[number]] for number in (1, 2))

            def entries(table: list[Blob], kind: str) -> list[wire.Field]:
                return next((entry[2] for entry in table if entry[1] and entry[1][0].text().startswith(kind)), [])

            def net(*kinds: str) -> Net:
                return parse_net(b"".join(f.view() for kind in kinds for f in entries(nets, kind)), self.path)

            predict, init = net("PREDICT_NET"), net("GLOBAL_INIT_NET", "PREDICT_INIT_NET")
            inputs, outputs = ([field.text() for field in entries(lists, kind)] for kind in ("INPUTS", "OUTPUTS"))
        predict.outputs = outputs or predict.outputs
        shapes = {node.outputs[0]: node.attributes.get("shape") for node in init.nodes if node.outputs}
        declared = {name: _declared(name, shapes.get(name)) for name in inputs}
        return predict, with_loads_resolved(init, self), declared


def _declared(name: str, shape: object) -> TensorSpec:
    is_shape = isinstance(shape, list) and len(shape) > 1 and all(type(size) is int and size > 0 for size in shape)
    return TensorSpec(name, tuple(shape) if is_shape and isinstance(shape, list) else None, "float32")


def _records(data: memoryview) -> Iterator[tuple[str, Iterator[wire.Field]]]:
    position = 0
    while position < len(data):
        key, value = struct.unpack_from("<ii", data, position) if position + 8 <= len(data) else (0, 0)
        start = position + 8 + key
        if key <= 0 or value <= 0 or start + value > len(data):
            raise wire.WireError("a record is cut short", position)
        yield str(data[position + 8 : start], "utf-8", "backslashreplace"), wire.fields(data, start, start + value)
        position = start + value


def _start(tensor: Blob) -> int:
    return next((part.integer() for segment in tensor[11] for part in segment.fields() if part.number == 1), 0)


def _values(field: wire.Field) -> Array:
    if field.number in (3, 9):
        return field.array("<f4" if field.number == 3 else "<f8")
    return np.array(field.integers(), np.int64)


def with_loads_resolved(init: Net, own: Database | None = None) -> Net:
    """The init net with fills in place of each Load whose minidb is at hand. `own` serves those that name none."""
    nodes: list[SourceNode] = []
    openers = {node.outputs[0]: node for node in init.nodes if node.type == "CreateDB" and node.outputs}
    for node in init.nodes:
        try:
            opener = openers.get(node.inputs[0], node) if node.inputs else node
            database = (_beside(init.path, Op(opener, []).text("db", "")) or own) if node.type == "Load" else None
            nodes += _fills(Op(node, []), database) if database else [node]
        except InvalidNode as error:
            raise InvalidError("corrupt_file", f"Load: {error}.", advice="Check the file.", file=init.path) from None
    return replace(init, nodes=nodes)


def _beside(net: Path, spelling: str) -> Database | None:
    """The path is that of the machine which saved the net, so only its last part is used."""
    path = net.parent / PureWindowsPath(spelling).name
    return Database(path) if is_database(path) else None


def _fills(load: Op, database: Database) -> list[Loaded]:
    strip, add = load.text("strip_prefix", ""), load.text("add_prefix", "")
    keys = {add + (key.partition(strip)[2] if strip and strip in key else key): key for key in database.blobs}
    names = list(load.node.outputs) or [name for name in keys if name != _META]
    sources = load.texts("source_blob_names", []) or names
    return [database.fill(keys.get(source, source), name) for source, name in zip(sources, names, strict=False)]
