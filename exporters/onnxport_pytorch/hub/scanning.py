"""Turning the marked steps of recurrent layers into `Scan` nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import onnx_ir as ir
from onnx_ir.passes import common as passes

DOMAIN = "onnxport"
Role = Literal["state", "token", "next_state", "tokens"]
"""A mark's operator. The first two enter a step, and the others leave it."""


def make_loops(model: ir.Model) -> None:
    if model.opset_imports.pop(DOMAIN, None) is None:
        return
    passes.RemoveUnusedNodesPass()(model)
    loops: dict[int | None, dict[str, list[ir.Node]]] = defaultdict(lambda: defaultdict(list))
    for node in (node for node in model.graph if node.domain == DOMAIN):
        loops[node.attributes.get_int("loop")][node.op_type].append(node)
    for marks in loops.values():
        _make_loop(model.graph, marks)
    model.graph.sort()


def _make_loop(graph: ir.Graph, marks: dict[str, list[ir.Node]]) -> None:
    states, ends = (
        sorted(marks[role], key=lambda n: n.attributes["position"].as_int()) for role in ("state", "next_state")
    )
    entries, exits = [*states, *marks["token"]], [*ends, *marks["tokens"]]
    step = _between(graph, entries, exits)
    inputs = [ir.Value(name=f"{node.outputs[0].name}_step", type=node.outputs[0].type) for node in entries]
    ir.convenience.replace_all_uses_with([node.outputs[0] for node in entries], inputs)
    results = [ir.node("Identity", node.inputs) for node in exits]
    for result, node in zip(results, exits, strict=True):
        result.outputs[0].name, result.outputs[0].type = f"{node.outputs[0].name}_step", node.outputs[0].type
    graph.remove(step)
    body = ir.Graph(inputs, [result.outputs[0] for result in results], nodes=[*step, *results], name="step")
    attributes: dict[str, ir.Graph | int] = {"body": body, "num_scan_inputs": len(marks["token"])}
    scan = ir.node(
        "Scan", [node.inputs[0] for node in entries], attributes, num_outputs=len(exits), name=exits[-1].name
    )
    graph.insert_after(exits[-1], scan)
    ir.convenience.replace_all_uses_with([node.outputs[0] for node in exits], scan.outputs)
    graph.remove([*entries, *exits], safe=True)


def _between(graph: ir.Graph, entries: Sequence[ir.Node], exits: Sequence[ir.Node]) -> list[ir.Node]:
    """The nodes that depend on a step's inputs, in order. All others run once, outside the loop."""
    reached, pending = set[ir.Node](), list(entries)
    while pending:
        for reader in pending.pop().successors():
            while reader.graph is not graph:  # it is in a branch of the node that counts
                reader = next(
                    n for n in graph.all_nodes() if any(a.value is reader.graph for a in n.attributes.values())
                )
            if reader not in reached and reader not in exits:
                reached.add(reader)
                pending.append(reader)
    return [node for node in graph if node in reached]
