"""Reading a NetDef, in binary or text form. Floats in a binary file stay views of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxport.graph import (
    Array,
    SourceNode,
    map_file,
    needed,
    require_file,
    require_nesting,
    require_nodes,
    textproto,
    wire,
)
from onnxport.plugin import InvalidError
from onnxport_caffe2.recognition import is_text


@dataclass(kw_only=True)
class Operator(SourceNode):
    engine: str = ""
    position: int = -1
    """In its net's file."""


def engine_of(node: SourceNode) -> str:
    return node.engine if isinstance(node, Operator) else ""


@dataclass
class Net:
    path: Path
    is_text: bool
    name: str = ""
    nodes: list[SourceNode] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    content: bytes | None = None
    """The serialised net, if it is only a part of its file."""
    size: int = 0
    """The number of its operators, with those of the nets inside them."""

    def written(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in node.outputs))

    def read_from_outside(self) -> list[str]:
        return needed(self.nodes, self.written())[1]


Argument = int | float | bytes | list[int] | list[bytes] | Array | Net


def read_net(path: Path) -> Net:
    if is_text(require_file(path)):
        return _text_net(textproto.read(path), path)
    with wire.parsing(path, "a Caffe2 net"):
        return _binary_net(wire.fields(map_file(path)), path, 0)


def parse_net(content: bytes, path: Path) -> Net:
    net = _binary_net(wire.fields(memoryview(content)), path, 0)
    net.content = content
    return net


def inner_nets(node: SourceNode) -> list[Net]:
    """The nets of an If or While. They use the blobs of the outer net, which the operator need not list."""
    return [net for net in node.attributes.values() if isinstance(net, Net)] if node.type in ("If", "While") else []


def _add_operator(net: Net, node: Operator, arguments: Iterable[tuple[str, Argument]]) -> None:
    def damaged(cause: str) -> InvalidError:
        message = f"operator {len(net.nodes) + 1} {cause}, so this is no valid Caffe2 net. Check the file."
        return InvalidError("corrupt_file", message, file=net.path, where=node.where)

    if not node.type:
        raise damaged("has no type")
    attributes: dict[str, Argument] = {}
    for key, value in arguments:
        if key in attributes and not np.array_equal(np.asarray(attributes[key]), np.asarray(value)):
            raise damaged(f"has two values for the argument {key!r}")
        attributes[key] = value
    node.attributes, node.position = attributes, len(net.nodes)
    for inner in inner_nets(node):
        node.inputs = [*node.inputs, *inner.read_from_outside()]
        node.outputs = [*node.outputs, *reversed(inner.written())]
    if inner_nets(node):  # a blob that a branch leaves alone keeps its earlier value
        node.inputs = [*node.inputs, *(name for name in net.written() if name in node.outputs)]
    node.name = node.name or next(iter(node.outputs), node.type)
    net.nodes.append(node)
    net.size += 1 + sum(inner.size for inner in attributes.values() if isinstance(inner, Net))
    require_nodes(net.size, net.path)


def grouped(parts: Iterable[wire.Field]) -> dict[int, list[wire.Field]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.number].append(part)
    return groups


def _texts(parts: list[wire.Field]) -> list[str]:
    return [part.text() for part in parts]


def _last_text(parts: list[wire.Field]) -> str:
    return parts[-1].text() if parts else ""


def _binary_net(parts: Iterable[wire.Field], path: Path, depth: int) -> Net:
    require_nesting(depth, path)
    found: dict[int, list[wire.Field]] = defaultdict(list)
    for part in parts:
        found[part.number].append(part)
        require_nodes(len(found[2]), path)  # before any is decoded
    net = Net(path, False, _last_text(found[1]), [], _texts(found[7]), _texts(found[8]))
    for operator in found[2]:
        op = grouped(operator.fields())
        node = Operator(_last_text(op[4]), _last_text(op[3]), _texts(op[1]), _texts(op[2]), engine=_last_text(op[7]))
        _add_operator(net, node, [_binary_argument(argument, path, depth) for argument in op[5]])
    return net


def _binary_argument(argument: wire.Field, path: Path, depth: int) -> tuple[str, Argument]:
    name = ""
    single: Argument | None = None
    floats: list[Array] = []
    ints: list[int] = []
    strings: list[bytes] = []
    for part in argument.fields():
        match part.number:
            case 6:
                ints += part.integers()
            case 1:
                name = part.text()
            case 2 if part.kind == wire.FIXED32:
                single = float(part.array()[-1])
            case 3:
                single = part.integer()
            case 4:
                single = bytes(part.view())
            case 5:
                floats.append(part.array())
            case 7:
                strings.append(bytes(part.view()))
            case 8:
                single = _binary_net(part.fields(), path, depth + 1)
    if single is not None:
        return name, single
    if floats:
        return name, floats[0] if len(floats) == 1 else np.concatenate(floats)
    return name, ints or strings


def _text_net(message: textproto.Message, path: Path) -> Net:
    net = Net(path, True, message.text("name"), [], message.texts("external_input"), message.texts("external_output"))
    for op in message.messages("op"):
        node = Operator(
            op.text("type"), op.text("name"), op.texts("input"), op.texts("output"), engine=op.text("engine")
        )
        _add_operator(net, node, [(arg.text("name"), _text_argument(arg, path)) for arg in op.messages("arg")])
    return net


def _text_argument(argument: textproto.Message, path: Path) -> Argument:
    for key in argument.fields.keys() - {"name", "f", "i", "s", "n", "t", "floats", "ints", "strings"}:
        if key not in ("nets", "tensors", "qtensors"):
            raise argument.error(key, f"an argument has no field `{key}`")
    if "f" in argument:
        return float(argument.array("f")[-1])
    if "i" in argument:
        return argument.integer("i")
    if "s" in argument:
        return argument.byte_strings("s")[-1]
    if "n" in argument:
        return _text_net(argument.message("n"), path)
    if "floats" in argument:
        return argument.array("floats")
    return argument.integers("ints") or argument.byte_strings("strings")
