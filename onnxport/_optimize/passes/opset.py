"""Moving a model to another opset: up with onnx's converter, and down with our own lowering."""

from __future__ import annotations

from collections import defaultdict

import onnx_ir as ir
from onnx import helper, version_converter

from onnxport._base.problems import Problem, UnsupportedError
from onnxport._formats.onnx_file import graphs
from onnxport._opsets import Obstacle, lower
from onnxport._optimize.passes.network import Network, RewriteFailed, using_library

_IR_OF_FUNCTIONS = 8


def at_opset(network: Network, opset: int) -> Network:
    """The IR version becomes the oldest that has this opset, and rises only with the opset."""
    if (own := network.opset) in (0, opset):
        result = network
        result.model.opset_imports[""] = opset
    elif own < opset:
        try:
            result = _converted(network, opset)
        except RewriteFailed as error:
            message = f"onnx's converter cannot move it from opset {network.opset} to {opset} ({error})."
            raise UnsupportedError("wrong_opset", message, advice="Try another --opset.") from None
    else:
        result, problems = _lowered(network, opset)
        if problems:
            raise UnsupportedError.of(problems)
    imports = [helper.make_opsetid(*entry) for entry in result.model.opset_imports.items()]
    needed = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    needed = max(needed, _IR_OF_FUNCTIONS) if result.model.functions else needed
    result.model.ir_version = needed if opset > own else min(needed, network.model.ir_version)
    return result


def _converted(network: Network, opset: int) -> Network:
    with using_library():
        result = network.rebuilt(version_converter.convert_version(network.shell(), opset), network.weights)
    result.model.opset_imports[""] = opset
    return result


def _lowered(source: Network, opset: int) -> tuple[Network, list[Problem]]:
    network = source.copy()
    inferred = {info.name: info for graph in graphs(network.inferred().graph) for info in graph.value_info}
    for value in (value for node in network.graph.all_nodes() for value in node.outputs):
        if value.name in inferred and not value.is_graph_output():
            ir.serde.deserialize_value_info_proto(inferred[value.name], value)
    failed: dict[tuple[str, str], list[Obstacle]] = defaultdict(list)
    for obstacle in lower(network.model, opset):
        failed[obstacle.node.op_type, obstacle.lack].append(obstacle)
    network.tidy()
    problems = []
    for (op, lack), found in failed.items():
        message = f"opset {opset} {lack}. Choose --opset {max(item.least_opset for item in found)} or higher."
        where = found[0].node.name or str(found[0].node.outputs[0].name)
        problems.append(Problem("needs_opset", message, None, op, len(found), where))
    return network, problems
