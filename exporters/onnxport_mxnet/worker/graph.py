"""Making a symbol file into one that MXNet 1.9.1 runs as the file was meant."""

from typing import Any, Container, Dict, List

from .old_operators import Port, restate
from .sampling import with_noise

Graph = Dict[str, Any]

RENAMED = {
    "CuDNNBatchNorm": "BatchNorm",
    "MultiBoxPrior": "_contrib_MultiBoxPrior",
    "MultiBoxDetection": "_contrib_MultiBoxDetection",
    "MultiBoxTarget": "_contrib_MultiBoxTarget",
    "ChannelwiseConvolution": "Convolution",
}
RESPELLED = ("all", "any", "copy", "cumsum", "dot", "max", "min", "moveaxis", "prod", "roll", "squeeze", "sum")
RENAMED.update({"_npi_" + name: "_np_" + name for name in (*RESPELLED, "transpose")})  # as MXNet 2 spells them
PLUGINS = {"WarpCTC": "softmax", "MoonOutput": "identity"}
"""No release has these heads built in, so they are replaced by what they compute outside training."""
HEADS = {
    "Softmax",
    "SoftmaxOutput",
    "SVMOutput",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
}
LABEL = "unused label of node {}"


def prepare(graph: Graph, used: Container[int], changes: Dict[int, Any], noise: Dict[int, Any]) -> Graph:
    """The graph with nothing that the outputs do not need, and with a label of its own for each head.

    Every node keeps its index, and new ones are added at the end. `moved` has the outputs of each replaced node.
    """
    nodes = graph["nodes"]
    moved: Dict[int, List[Port]] = {}

    def add(op: str, *inputs: Port, **settings: object) -> Port:
        texts = {key: str(value) for key, value in settings.items()}
        nodes.append({"op": op, "name": "restated{}".format(len(nodes)), "inputs": list(inputs), "attrs": texts})
        return [len(nodes) - 1, 0]

    def variable(name: str) -> Port:
        nodes.append({"op": "null", "name": name, "inputs": []})
        return [len(nodes) - 1, 0]

    for index, node in enumerate(list(nodes)):
        if index not in used:  # a variable loses its notes too, since its `__shape__` may be the size in training
            nodes[index] = {"op": "null", "name": node["name"], "inputs": []}
            continue
        node = nodes[index] = _up_to_date(node, dict(changes.get(index, {})))
        node["inputs"] = follow(moved, node["inputs"])
        if node["op"] in HEADS:
            node["inputs"] = [node["inputs"][0], variable(LABEL.format(index))]
        if index in noise:
            name, operands = noise[index]
            moved[index] = with_noise(add, dict(node, inputs=follow(moved, operands)), variable(name))
        else:
            replacement = restate(add, node)
            moved.update({index: [replacement]} if replacement else {})
    return {"nodes": nodes, "arg_nodes": [], "attrs": graph.get("attrs", {}), "moved": moved}


def follow(moved: Dict[int, List[Port]], ports: List[Port]) -> List[Port]:
    return [moved[port[0]][port[1]] if port[0] in moved else port for port in ports]


def _up_to_date(node: Dict[str, Any], changes: Dict[str, Any]) -> Dict[str, Any]:
    in_body = dict(changes.pop("__in_body__", ()))
    key = next((key for key in ("param", "attrs", "attr") if key in node), "attrs")
    settings = dict(node.get(key, {}), **{k: str(v) for k, v in changes.items()})
    settings = {k: v for k, v in settings.items() if not k.startswith(("cudnn_", "pkeep_", "lstm_q_"))}
    op, inputs = RENAMED.get(node["op"], node["op"]), node["inputs"]
    if op == "SoftmaxActivation":
        settings.pop("type", None)
    elif op in PLUGINS:
        op, settings, inputs = PLUGINS[op], {}, inputs[:1]
    new = {"op": op, "name": node["name"], "inputs": inputs, "attrs": settings}
    for body in node.get("subgraphs", ()):
        operators = {index for index, inner in enumerate(body["nodes"]) if inner["op"] != "null"}
        prepared = prepare(body, operators, in_body, {})
        heads = follow(prepared.pop("moved"), body["heads"])
        new.setdefault("subgraphs", []).append(dict(prepared, heads=heads))
    return new
