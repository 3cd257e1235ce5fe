"""Turning a symbol's numbered nodes into named ones, as the walker takes them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxport.graph import Names, SourceNode, require_nodes
from onnxport_mxnet.symbol import VARIABLE, Node, Port, Symbol

PREDICTING_HEADS = (
    "SoftmaxOutput",
    "Softmax",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
    "SVMOutput",
    "WarpCTC",
    "MoonOutput",
)
"""These give a prediction, and use their second input, the label, only in training."""
_SPLITS = ("SliceChannel", "split", "_split_v2", "_npi_hsplit")
_OWN_ENDINGS = {
    "make_loss": "loss",
    "_npi_concatenate": "out",
    "_npi_matmul": "out",
    "_npi_var": "var",
    "_npi_std": "std",
}
SAME_SHAPE = ("elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div")


@dataclass(slots=True)
class MxnetNode(SourceNode):
    index: int = -1
    """Its place in the symbol file."""
    label: str | None = None
    """The input that was taken from a predicting head."""
    body: Body | None = None


@dataclass
class Body:
    """One step of a loop. Its nodes read the tensors around the loop by their own names."""

    parameters: list[str]
    """The step's slice of each sequence, and then the states. The loop's first inputs match them."""
    nodes: list[MxnetNode]
    results: list[str]


@dataclass
class NamedGraph:
    nodes: list[MxnetNode]
    variables: dict[str, Node]
    heads: list[str]
    ports: dict[str, Port]
    """Where the file has each tensor."""


def name_nodes(symbol: Symbol, path: Path) -> NamedGraph:
    """Names repeat in real files. A variable keeps its name, then an output of the model, then the last node."""
    variables = {node.name: node for node in symbol.nodes if node.op == VARIABLE}
    names = Names()
    for name in variables:
        names.claim(name)
    tensors = {(index, 0): node.name for index, node in enumerate(symbol.nodes) if node.op == VARIABLE}
    nodes = _named(symbol, tensors, names, path)
    heads = list(dict.fromkeys(tensors[port] for port in symbol.heads))
    return NamedGraph(nodes, variables, heads, {name: port for port, name in tensors.items()})


def flattened(nodes: Sequence[MxnetNode]) -> Iterator[MxnetNode]:
    """The nodes, with those of each loop's body before the loop."""
    for node in nodes:
        yield from flattened(node.body.nodes if node.body else ())
        yield node


def _named(symbol: Symbol, tensors: dict[Port, str], names: Names, path: Path) -> list[MxnetNode]:
    """`tensors` starts with the names of the variables, and gains all others."""
    counts = _output_counts(symbol, path)
    others = [(index, output) for index in reversed(range(len(symbol.nodes))) for output in range(counts[index])]
    for index, output in [*symbol.heads, *others]:
        if (index, output) not in tensors:
            tensors[index, output] = names.claim(_output_name(symbol.nodes[index], output))
    nodes = []
    for index, node in enumerate(symbol.nodes):
        if node.op != VARIABLE:
            inputs, label = [tensors[port] for port in node.inputs], None
            if node.op in PREDICTING_HEADS and len(inputs) == 2:
                label = inputs.pop()
            outputs = [tensors[index, output] for output in range(counts[index])]
            aliases = [str(node.attributes["op_type"])] if node.op == "Custom" and "op_type" in node.attributes else []
            attributes = {key: value for key, value in node.attributes.items() if not (aliases and key == "op_type")}
            body = _body(node, inputs, names, path) if node.op == "_foreach" else None
            nodes.append(MxnetNode(node.op, node.name, inputs, outputs, attributes, None, aliases, index, label, body))
    return _with_partners(nodes)


def _body(loop: Node, inputs: Sequence[str], names: Names, path: Path) -> Body | None:
    """The loop's settings say which variable of its subgraph each input is. None if they do not fit it."""
    places = [loop.attributes.get(key, []) for key in ("in_data_locs", "in_state_locs", "remain_locs")]
    if len(loop.subgraphs) != 1 or not all(isinstance(part, list) for part in places):
        return None
    (symbol,), order, count = loop.subgraphs, [place for part in places for place in part], len(places[0] + places[1])
    variables = [index for index, node in enumerate(symbol.nodes) if node.op == VARIABLE]
    if len(order) != len(inputs) or Counter(order) != Counter(range(len(variables))) or float in map(type, order):
        return None
    parameters = [names.claim(symbol.nodes[variables[place]].name) for place in order[:count]]
    tensors = {(variables[place], 0): name for place, name in zip(order, [*parameters, *inputs[count:]], strict=True)}
    nodes = _named(symbol, tensors, names, path)
    return Body(parameters, nodes, [tensors[port] for port in symbol.heads])


def _output_counts(symbol: Symbol, path: Path) -> dict[int, int]:
    """A node has the outputs that its settings call for, and any other that the file reads."""
    counts: dict[int, int] = defaultdict(lambda: 1)
    for index, node in enumerate(symbol.nodes):
        if node.op in (*_SPLITS, "_foreach") and isinstance(parts := node.attributes.get("num_outputs"), int):
            counts[index] = max(parts, 1)
        elif node.op == "_sample_multinomial" and node.attributes.get("get_prob"):
            counts[index] = 2
        elif node.op == "RNN" and node.attributes.get("state_outputs"):
            counts[index] = 3 if node.attributes.get("mode") == "lstm" else 2
    for index, output in [*symbol.heads, *(port for node in symbol.nodes for port in node.inputs)]:
        counts[index] = max(counts[index], output + 1)
    require_nodes(sum(counts.values()), path)
    return counts


def _output_name(node: Node, output: int) -> str:
    """The name that MXNet gives, without a final `_output`."""
    if node.op == "RNN" and output in (1, 2):
        return f"{node.name}_{'state' if output == 1 else 'statecell'}"
    if node.op in _OWN_ENDINGS and not output:
        return f"{node.name}_{_OWN_ENDINGS[node.op]}"
    is_numbered = (
        node.op in (*_SPLITS, "_contrib_box_nms", "_contrib_box_non_maximum_suppression", "amp_multicast")
        or (node.op == "topk" and node.attributes.get("ret_typ") in ("value", "both"))
        or node.op in ("sort", "_npi_norm")
        or (node.op == "_foreach" and node.attributes.get("num_outputs") != 1)
        or (node.op == "_sample_multinomial" and node.attributes.get("get_prob"))
    )
    return f"{node.name}_output{output}" if is_numbered or output else node.name


def _lacks_shape(node: MxnetNode) -> bool:
    if node.type == "_arange":
        return bool(node.attributes.get("infer_range")) and "stop" not in node.attributes
    shape = node.attributes.get("shape") or [0]
    return node.type.startswith("_random_") and not node.inputs and isinstance(shape, list) and 0 in shape


def _with_partners(nodes: list[MxnetNode]) -> list[MxnetNode]:
    """A range or a random tensor that lacks a size takes it from what it is first combined with: its new input."""
    waiting: dict[str, MxnetNode] = {}
    ordered = []
    for node in nodes:
        if _lacks_shape(node):
            waiting[node.outputs[0]] = node
            continue
        for name in node.inputs:
            if open_node := waiting.pop(name, None):
                partners = [other for other in node.inputs if other != name and other not in waiting]
                ordered.append(replace(open_node, inputs=partners[:1]) if node.type in SAME_SHAPE else open_node)
        ordered.append(node)
    return [*ordered, *waiting.values()]
