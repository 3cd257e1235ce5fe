"""Reading a symbol file, which is MXNet's graph as JSON, in every version."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxport.graph import require_nodes, require_shallow_json
from onnxport.plugin import InvalidError

Port = tuple[int, int]
"""A node's index in the file, and the index of one of its outputs."""

VARIABLE = "null"
UNVERSIONED = 800
_BOOKKEEPING = re.compile(r"__.*__|cudnn_.*|ctx_group|.*lr_mult|.*wd_mult|force_mirroring|mirror_stage|profiler_scope")
_OF_VARIABLES = ("__shape__", "__dtype__", "__lr_mult__")
_WORDS = {"true": True, "false": False, "none": None}
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}L?")
_NONE_MATTERS = ("sort", "argsort", "topk", "_npi_concatenate")
"""For these, an `axis` of None is not the default."""


@dataclass
class Node:
    op: str
    name: str
    inputs: list[Port]
    attributes: dict[str, Any]
    """An operator's settings. A variable has only its `__x__` keys, such as `__shape__`."""
    is_early: bool = False
    """Whether it is in the layout used before MXNet 0.9, which spells out every setting."""
    spelled: Collection[str] = ()
    """The names of all the settings in the file, with those that have no effect. They tell an early file's age."""
    subgraphs: list[Symbol] = field(default_factory=list)
    """The body of a loop, or the branches of a condition."""


@dataclass
class Symbol:
    nodes: list[Node]
    heads: list[Port]
    version: int
    """10901 is MXNet 1.9.1."""
    text: str = ""
    is_numpy: bool = False
    """Whether it was saved in NumPy mode, which has scalars, and in which a size of 0 is not an unknown one."""

    @property
    def release(self) -> str:
        if self.version == UNVERSIONED:
            return "0.8 or older"
        return f"{self.version // 10000}.{self.version // 100 % 100}.{self.version % 100}"


def read_symbol(content: memoryview, path: Path) -> Symbol:
    try:
        raw = bytes(content)
        text = raw.decode(json.detect_encoding(raw))
        require_nodes(text.count('"inputs"'), path)  # parsed JSON takes many times the memory of its text
        require_shallow_json(text, path)
        document = json.loads(text)
        symbol = _parse(document, _note(document, "mxnet_version", UNVERSIONED), path)
        return replace(symbol, text=text, is_numpy=bool(_note(document, "is_np_shape", 0)))
    except json.JSONDecodeError as error:
        cause = f"the JSON is damaged at line {error.lineno}, column {error.colno} ({error.msg})."
    except ValueError as error:
        cause = f"this is not an MXNet symbol file: {error}."
    raise InvalidError("bad_symbol", cause, advice="Pass the model's -symbol.json file, whole.", file=path)


def _note(document: Any, key: str, default: int) -> int:
    match document:
        case {"attrs": dict(notes)}:
            match notes.get(key):
                case [_, int(number)]:
                    return number
    return default


def _parse(document: Any, version: int, path: Path) -> Symbol:
    entries = _field(document, "nodes", list, "the document")
    require_nodes(len(entries), path)
    nodes = [_node(entry, index) for index, entry in enumerate(entries)]
    for index, (node, entry) in enumerate(zip(nodes, entries, strict=True)):
        if "subgraphs" in entry:
            node.subgraphs = [_parse(part, version, path) for part in _field(entry, "subgraphs", list, f"node {index}")]
    heads = [_port(head, len(nodes), "the list of heads") for head in _field(document, "heads", list, "the document")]
    if not heads:
        raise ValueError("the graph has no outputs")
    for index, output in [*heads, *(port for node in nodes for port in node.inputs)]:
        if output and nodes[index].op == VARIABLE:
            raise ValueError(f"the variable {nodes[index].name!r} has no output {output}")
    return Symbol(nodes, heads, version)


def _field(entry: Any, key: str, kind: type, owner: str) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get(key), kind):
        raise ValueError(f"{owner} has no valid {key!r}")
    return entry[key]


def _node(entry: Any, index: int) -> Node:
    owner = f"node {index}"
    op, name = (_field(entry, key, str, owner).encode(errors="replace").decode() for key in ("op", "name"))
    inputs = [_port(port, index, owner) for port in _field(entry, "inputs", list, owner)]
    # Beside `param`, `attr` holds only the user's own notes on an operator.
    keys = ("param",) if "param" in entry and op != VARIABLE else ("param", "attr", "attrs")
    texts = {k: v for key in keys if key in entry for k, v in _field(entry, key, dict, owner).items()}
    attributes = {}
    for key, value in texts.items():
        if key in _OF_VARIABLES if op == VARIABLE else not _BOOKKEEPING.fullmatch(key):
            parsed = parse_value(str(value))
            if parsed is not None or (key == "axis" and op in _NONE_MATTERS):
                attributes[key] = parsed
    return Node(op, name or f"node{index}", inputs, attributes, "param" in entry, texts.keys())


def _port(entry: Any, limit: int, owner: str) -> Port:
    match entry:
        case [int(node), int(output), *_] if 0 <= node < limit and output >= 0:
            return node, output
    raise ValueError(f"{owner} refers to {entry!r:.40}, which is no earlier node")


def parse_value(text: str) -> Any:
    """Every attribute is stored as text: `True`, `1`, `-inf`, `None`, `relu`, `(3,3)`, `[1, 1]` or `(2L,)`.

    Nested tuples are flattened.
    """
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        return [_scalar(word) for item in text.split(",") if (word := item.strip("()[] "))]
    return _scalar(text)


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text.removesuffix("L"))
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)
