"""Reading a v1 (BrainScript and NDL) file, and lowering its nodes to v2's."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxport.graph import Array, SourceNode, require_nodes, require_size, wire
from onnxport.plugin import UnsupportedError
from onnxport_cntk.network import BATCH_AXIS, DELAYS, SEQUENCE, Input, Network, Variable
from onnxport_cntk.reader.v1_cursor import Cursor, wide
from onnxport_cntk.reader.v1_payloads import PAYLOADS, Attributes

NEWEST_VERSION = 31

_FORMER_NAMES = {
    "ColumnElementTimes": "ElementTimes",
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "RNN": "OptimizedRNNStack",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RowElementTimes": "ElementTimes",
    "RowSlice": "Slice",
    "Scale": "ElementTimes",
    "Transpose": "TransposeDimensions",
}
_V2_NAMES = {
    "AveragePooling": "Pooling",
    "Cosine": "Cos",
    "DiagTimes": "ElementTimes",
    "ExponentialLinearUnit": "ELU",
    "If": "Select",
    "LegacyReshape": "Reshape",
    "MaxPooling": "Pooling",
    "MaxUnpooling": "Unpooling",
    "NDCG1Eval": "NDCG",
    "RectifiedLinear": "ReLU",
    "RowStack": "Splice",
    "SquareError": "SquaredError",
    "SumColumnElements": "ReduceElements",
    "SumElements": "SumAll",
    "Trace": "NoOp",
    "TransposeDimensions": "TransposeAxes",
}
_HEAD_GROUPS = ("CriterionNodes", "CriteriaNodes", "EvalNodes")
_SAVED_FROM_V2 = re.compile(r"__v2libuid__(.*?)__v2libname__(.*)", re.DOTALL)


@dataclass
class _Record:
    type: str
    uid: str
    name: str
    double: bool
    attributes: Attributes
    inputs: list[str] = field(default_factory=list)


def read(data: memoryview, file: Path) -> Network:
    cursor = Cursor(data, file)
    cursor.expect("BCN")
    if cursor.accept("BVersion"):
        cursor.version = cursor.i64()
        cursor.expect("EVersion")
    if not 1 <= cursor.version <= NEWEST_VERSION:
        raise wire.WireError(
            f"CNTK wrote versions 1 to {NEWEST_VERSION}, but this is {cursor.version}", cursor.position
        )
    records = _read_nodes(cursor, file)
    _read_relations(cursor, records)
    groups = _read_groups(cursor, records)
    cursor.expect("ECN")

    network = Network(file, f"CNTK v1, model version {cursor.version}")
    by_uid = {record.uid: record for record in records.values()}
    for record in records.values():
        _lower(record, network, by_uid, cursor.version)
    _choose_outputs(network, groups)
    return network


def _read_nodes(cursor: Cursor, file: Path) -> dict[str, _Record]:
    count = cursor.i64()
    require_nodes(count, file)
    cursor.expect("BNodeList")
    if cursor.version < 7:
        cursor.double = _first_matrix_is_double(cursor.data)
    records = {}
    for _ in range(count):
        start = cursor.position
        if cursor.version >= 7:
            precision = cursor.text()
            if precision not in ("float", "double"):
                raise wire.WireError(f"a node has the precision {precision[:20]!r}", start)
            cursor.double = precision == "double"
        kind, name = cursor.text(), cursor.text()
        kind = _FORMER_NAMES.get(kind, kind)
        if kind not in PAYLOADS:
            raise _unknown_node(kind, name, start, file)
        saved = _SAVED_FROM_V2.fullmatch(name)
        uid, label = saved.groups() if saved else (name, name)
        records[name] = _Record(kind, uid, label, cursor.double, PAYLOADS[kind](cursor))
    cursor.expect("ENodeList")
    return records


def _first_matrix_is_double(data: memoryview) -> bool:
    match = re.search(re.escape(b"d" + wide("BMAT")) + b"([\x04\x08])", data)
    return match is not None and match[1] == b"\x08"


def _unknown_node(kind: str, name: str, offset: int, file: Path) -> Exception:
    if not (kind.isascii() and kind.isidentifier()):
        return wire.WireError("a node has no readable type", offset)
    message = (
        f"the node {name!r} at byte {offset:,} has an unknown type, and a v1 file cannot be read past such a node."
        " Load the model in CNTK and save() it, which writes the v2 format."
    )
    return UnsupportedError("unknown_node", message, file=file, op=kind, where=f"byte {offset}")


def _read_reference(cursor: Cursor, records: dict[str, _Record]) -> _Record:
    start, name = cursor.position, cursor.text()
    if name not in records:
        raise wire.WireError(f"there is no node {name[:80]!r}", start)
    return records[name]


def _read_uids(cursor: Cursor, records: dict[str, _Record]) -> list[str]:
    return [_read_reference(cursor, records).uid for _ in range(cursor.count())]


def _read_relations(cursor: Cursor, records: dict[str, _Record]) -> None:
    cursor.expect("BRelation")
    while not cursor.accept("ERelation"):
        record = _read_reference(cursor, records)
        record.inputs = _read_uids(cursor, records)


def _read_groups(cursor: Cursor, records: dict[str, _Record]) -> dict[str, list[str]]:
    cursor.expect("BRootNodes")
    groups = {}
    while not cursor.accept("ERootNodes"):
        group = cursor.text()[1:]
        groups[group] = _read_uids(cursor, records)
        cursor.text()  # old files do not always close a group under the name that opened it
    return groups


def _lower(record: _Record, network: Network, records: dict[str, _Record], version: int) -> None:
    uid, dtype = record.uid, np.float64 if record.double else np.float32
    if record.type == "DynamicAxis":
        return
    network.variables[uid] = Variable(uid, record.name, uid)
    if record.type in ("InputValue", "SparseInputValue"):
        network.inputs[uid] = _input(record, network)
    elif "value" in record.attributes:
        network.constants[uid] = _constant(record, records)
    elif record.type == "EnvironmentInput":  # its one property is isTraining
        network.constants[uid] = np.zeros(1, dtype)
    else:
        inputs, attributes = _in_v2_order(record, version), dict(record.attributes)
        if record.type in DELAYS:
            initial = attributes.pop("initial")
            if len(inputs) == 1:
                inputs.append(f"{uid} initial state")
                network.constants[inputs[1]] = np.array(initial, dtype)
        if record.type == "SumColumnElements":
            attributes = {"axis": 0, "reductionOpName": "Sum"}
        kind = _V2_NAMES.get(record.type, record.type)
        network.nodes.append(SourceNode(kind, record.name or uid, inputs, [uid], attributes))


def _input(record: _Record, network: Network) -> Input:
    shape, axis = record.attributes["shape"], record.attributes["axis"]
    if not require_size(shape, f"the input {record.uid!r}", network.file, stored=True):
        raise network.damaged(f"the input {record.uid!r} has no elements")
    dynamic = BATCH_AXIS if axis == "__noSequenceAxis" else SEQUENCE + (axis or "*")
    dtype = np.dtype("float64" if record.double else "float32")
    return Input(shape[::-1], dtype, dynamic, record.type == "SparseInputValue")


def _constant(record: _Record, records: dict[str, _Record]) -> Array:
    """Mean and InvStdDev are stored flat, and take the shape of the input that they were computed from."""
    value: Array = record.attributes["value"]
    shape = records[record.inputs[0]].attributes.get("shape", ()) if record.inputs else ()
    fits = shape and min(shape) > 0 and np.prod(shape, dtype=object) == value.size
    return value.reshape(shape[::-1]) if fits else value


def _in_v2_order(record: _Record, version: int) -> list[str]:
    inputs = record.inputs
    if record.type == "Clip":
        return inputs[-1:] + inputs[:-1]
    if record.type in ("GatherPacked", "ScatterPacked") or (record.type == "OptimizedRNNStack" and version >= 14):
        return inputs[::-1]
    return list(inputs)


def _choose_outputs(network: Network, groups: dict[str, list[str]]) -> None:
    """The file's output nodes, or else what nothing reads; then its criteria, which are dropped later."""
    named = [uid for uid in groups.get("OutputNodes", ()) if uid in network.producers]
    unread = [uid for uid in network.producers if uid not in network.readers]
    heads = [uid for group in _HEAD_GROUPS for uid in groups.get(group, ()) if uid in network.producers]
    network.losses = {uid: [] for uid in heads if uid not in named}
    network.unlisted = [network.variables[uid] for uid in unread if named and uid not in named + heads]
    network.outputs = [network.variables[uid] for uid in dict.fromkeys((named or unread) + heads)]
