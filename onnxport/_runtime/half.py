"""Running a float16 model as hardware with float16 arithmetic would.

On a CPU, ONNX Runtime computes most float16 nodes in float32 and passes float32 between them, which hides their
overflow and their rounding. It does keep float16 between two copies in a row, so two follow each such node here.
"""

from __future__ import annotations

import contextlib
import copy

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper

from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, graphs
from onnxport._runtime.ort import OrtError, Session


def real_half_session(file: OnnxFile) -> Session | None:
    """None if no node computes in float16. Raises `OrtError`."""
    model, _ = _rounding(file)
    return None if model is None else Session(model.SerializeToString(), optimise=False, folder=file.folder)


def first_overflow(file: OnnxFile, feed: Arrays) -> str | None:
    """A sentence about the first float16 tensor of the main graph that becomes infinite, if one does.

    A mask is minus infinity on purpose, so a tensor with no other infinity is named last.
    """
    model, halves = _rounding(file)
    if model is None:
        return None
    known = {info.name for info in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in halves if name not in known)
    try:
        results = Session(model.SerializeToString(), optimise=False, folder=file.folder).run(feed)
    except OrtError:
        return None
    arrays = {name: results[name] for name in halves if getattr(results[name], "dtype", None) == np.float16}
    found = (name for test in (np.isposinf, np.isneginf) for name, array in arrays.items() if test(array).any())
    if (name := next(found, None)) is None:
        return None
    return f"In real float16, {name!r} ({halves[name]}) overflows the limit of 65,504, which a CPU hides."


def _rounding(file: OnnxFile) -> tuple[onnx.ModelProto | None, dict[str, str]]:
    """The model that rounds after each node, and the operator behind each such tensor of its main graph."""
    model = copy.deepcopy(file.model)
    with contextlib.suppress(RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = onnx.shape_inference.infer_shapes(model)
    bodies = list(graphs(model.graph))
    types = {x.name: x.type.tensor_type.elem_type for g in bodies for x in (*g.input, *g.value_info, *g.output)}
    types |= {tensor.name: tensor.data_type for graph in bodies for tensor in graph.initializer}
    read = (name for graph in bodies for node in graph.node if node.op_type != "Cast" for name in node.input)
    if not any(types.get(name) == TensorProto.FLOAT16 for name in read):
        return None, {}
    halves: dict[str, str] = {}
    for graph in reversed(bodies):  # a graph is copied with its parent's nodes, so it is changed before them
        nodes, halves = [], {}
        for node in copy.deepcopy(graph).node:
            nodes.append(node)
            for place, name in enumerate(node.output):
                if name and types.get(name, TensorProto.FLOAT16) == TensorProto.FLOAT16:
                    node.output[place], between, halves[name] = f"{name}::exact", f"{name}::half", node.op_type
                    nodes.append(helper.make_node("Identity", [node.output[place]], [between]))
                    nodes.append(helper.make_node("Identity", [between], [name]))
        del graph.node[:]
        graph.node.extend(nodes)
    return model, halves
