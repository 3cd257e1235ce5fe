"""From either exporter's graph to ours: names that mean something, no traces of this machine, and weights apart."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnxport._base.conditions import SizeCondition
from onnxport._formats.onnx_file import LARGE, graphs
from onnxport.graph import Arrays, Names
from onnxport.graph._finish import HELPER_MARK
from onnxport.plugin import UnsupportedError
from onnxport_pytorch.tracing.faults import Freezing, Line, Origin, place_of
from onnxport_pytorch.tracing.io_wrapper import ENTRY, PREFIX, FlatIO
from onnxport_pytorch.tracing.steps import Steps


@dataclass
class Exported:
    model: ir.Model
    module_of: Callable[[ir.Node], str]
    """The path of the submodule that a node came from."""
    infer_shapes: bool = False
    """The outputs' shapes may be the example's, so they must be worked out again."""
    doubtful_sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    conditions: Sequence[SizeCondition] = ()
    line_of: Callable[[ir.Node], Line | None] = lambda _node: None
    steps: Steps | None = None
    freezing: Freezing = field(default_factory=Freezing)


@dataclass
class Tidied:
    model: onnx.ModelProto
    weights: Arrays
    results: dict[str, str]
    """The last tensor that each submodule makes and, under its path and `ENTRY`, the first that it reads."""
    origins: dict[str, Origin]
    """By the name of each node."""


def tidy(exported: Exported, flat: FlatIO, name: str) -> Tidied:
    model, graph = exported.model, exported.model.graph
    if len(graph.outputs) != len(flat.outputs.sources):
        raise UnsupportedError(
            "export_failed", "the exporter lost an output. Return only tensors that the model computes."
        )
    _declare_inputs(graph, flat)
    passes.IdentityEliminationPass()(model)
    passes.OutputFixPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    paths = {node: exported.module_of(node) for node in graph.all_nodes()}
    _refuse_live_dropout(paths)
    _name_nodes(paths)
    _name_values(graph, flat)
    results = {scope: str(node.outputs[0].name) for node in graph for scope in _enclosing(paths[node])}
    results |= {f"{paths[n]}{ENTRY}": str(n.inputs[0].name) for n in reversed(graph) if n.inputs and n.inputs[0]}
    origins = {str(node.name): _origin(exported, node, path) for node, path in paths.items()}
    if exported.steps:
        exported.steps.note_names()

    weights = {key: v.const_value.numpy() for key, v in graph.initializers.items() if v.const_value is not None}
    for value in graph.initializers.values():
        value.const_value = None
    graph.initializers.clear()
    proto = ir.to_proto(model)
    proto.graph.name = name
    proto.ir_version = max(4, onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    _strip(proto)
    if exported.infer_shapes:
        _infer_outputs(proto, weights, flat.outputs.ranks)
    return Tidied(proto, weights, results, origins)


def _origin(exported: Exported, node: ir.Node, path: str) -> Origin:
    converter = exported.steps.converter_of(node) if exported.steps else None
    return Origin(node.op_type, place_of(path, exported.line_of(node)), converter)


def _declare_inputs(graph: ir.Graph, flat: FlatIO) -> None:
    """The tracer drops inputs that the model does not read."""
    present = list(graph.inputs)
    if len(present) < len(flat.signature.specs):
        by_name = {value.name: value for value in present}
        present = [by_name.get(name) or ir.Value(name=name) for name in flat.signature.names]
        graph.inputs.clear()
        graph.inputs.extend(present)
    for spec, value in zip(flat.signature.specs, present, strict=True):
        value.shape, value.dtype = ir.Shape(spec.shape or ()), ir.DataType.from_numpy(np.dtype(spec.dtype))


def _refuse_live_dropout(paths: dict[ir.Node, str]) -> None:
    for node, path in paths.items():
        if node.op_type != "Dropout" or len(node.inputs) < 3 or node.inputs[2] is None:
            continue
        training = ir.convenience.get_const_tensor(node.inputs[2])
        if training is not None and training.numpy():
            message = (
                f"a dropout in {path or 'forward'} is active in evaluation mode, so the outputs would be random. "
                "Pass training=self.training to it, or call .eval() before the model is traced or exported."
            )
            raise UnsupportedError("training_mode", message, op=node.op_type, where=path or None)


def _name_nodes(paths: dict[ir.Node, str]) -> None:
    """A submodule's last node gets its path, and the others `PATH::OpType`."""
    labels = {node: _layer_of(node, path) for node, path in paths.items()}
    last = {label: node for node, label in labels.items()}
    names = Names()
    for label, node in last.items():
        node.name = names.claim(label or node.op_type)
    for node, label in labels.items():
        if last[label] is not node:
            node.name = names.claim(f"{label}{HELPER_MARK}{node.op_type}" if label else node.op_type)


def _layer_of(node: ir.Node, path: str) -> str:
    """A convolution that has absorbed its normalisation has that one's path, and a program's nodes have none."""
    is_fused = "FuseBatchNorm" in node.metadata_props.get("pkg.onnxscript.rewriter.rule_name", "")
    weight = node.inputs[1] if len(node.inputs) > 1 else None
    if (is_fused or not path) and weight and (owner := re.fullmatch(rf"{PREFIX}(.+)\.weight", str(weight.name))):
        return owner[1]
    return path


def _name_values(graph: ir.Graph, flat: FlatIO) -> None:
    """Weights keep their keys, and other tensors are called after the node that makes or first reads them."""
    wishes: dict[ir.Value, str] = dict(zip(graph.inputs, flat.signature.names, strict=True))
    wishes |= dict(zip(graph.outputs, flat.outputs.sources, strict=True))
    for part in (graph, *graph.subgraphs()):
        for value in part.inputs:
            wishes.setdefault(value, "step_input")
    for node in graph.all_nodes():
        for position, weight in enumerate(node.inputs):
            if weight is not None and weight.is_initializer():
                key = str(weight.name)
                wishes.setdefault(
                    weight, key.removeprefix(PREFIX) if key.startswith(PREFIX) else f"{node.name}.{position}"
                )
        for value in node.outputs:
            if value.name:  # an optional output that is left out has none
                wishes.setdefault(value, str(node.name))
    names = Names()
    ir.convenience.rename_values(list(wishes), [names.claim(wish) for wish in wishes.values()])


def _enclosing(path: str) -> list[str]:
    words = path.split(".") if path else []
    return [".".join(words[: count + 1]) for count in range(len(words))]


def _strip(model: onnx.ModelProto) -> None:
    """Metadata holds absolute paths and source lines, and the inner shapes can be the example's."""
    model.ClearField("metadata_props")
    for graph in graphs(model.graph):
        graph.ClearField("value_info")
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")
        for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("t")):
            attribute.t.ClearField("name")


def _infer_outputs(model: onnx.ModelProto, weights: Arrays, ranks: list[int]) -> None:
    """The tracer writes the example's shape where its own inference gives up. A symbol shows that it did not."""
    axes = {dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim} - {""}
    for output, rank in zip(model.graph.output, ranks, strict=True):
        shape = output.type.tensor_type.shape
        if len(shape.dim) != rank or not any(dim.dim_param for dim in shape.dim):
            shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * rank))
        for dim in shape.dim:
            if dim.dim_param not in axes:
                dim.ClearField("dim_param")
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    for name, array in weights.items():
        if array.nbytes < LARGE:
            probe.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            probe.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    inferred = onnx.shape_inference.infer_shapes(probe, data_prop=True).graph.output
    for output, found in zip(model.graph.output, inferred, strict=True):
        for dim, known in zip(output.type.tensor_type.shape.dim, found.type.tensor_type.shape.dim, strict=False):
            if known.HasField("dim_value") or known.dim_param in axes:
                dim.CopyFrom(known)
