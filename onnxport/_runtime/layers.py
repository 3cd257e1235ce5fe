"""A model's layers: the shape, parameters and time of each, and their grouping by the source's modules."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx

from onnxport._base.dims import Dim
from onnxport._base.problems import clipped
from onnxport._base.specs import show_shape
from onnxport._formats.onnx_file import computed_from, graphs, input_specs, parameter_counts, spec_of
from onnxport._runtime.execution import NodeRun
from onnxport._runtime.profile import layer_of, layer_times

_DEEPEST = 12


@dataclass(kw_only=True)
class Layer:
    """The nodes that one layer of the source became."""

    name: str
    ops: list[str] = field(default_factory=list)
    ms: float | None = None
    """The time that it takes in a median run."""
    share: float | None = None
    shape: Sequence[Dim] | None = None
    """Of its last result."""
    parameters: int = 0
    """A weight that layers share counts for the first of them."""
    position: int = 0
    """In the graph's order."""


def layers_of(model: onnx.ModelProto, profile: Sequence[NodeRun] = ()) -> list[Layer]:
    """In the graph's order. With a profile they have times, and the shapes of that run."""
    every, shapes = list(graphs(model.graph)), {} if profile else _inferred_shapes(model)
    weights = parameter_counts(model)
    varying = set(computed_from([str(spec.name) for spec in input_specs(model)], model.graph))
    seen = {run.name: run.shape for run in profile}
    layers: dict[str, Layer] = {}
    for graph in every:
        numbers = itertools.count()
        for node in graph.node:
            number = None if node.op_type == "Constant" else next(numbers)
            own = node.name or f"{node.op_type}_{number}"  # as ONNX Runtime's profile calls it
            count = sum(weights.pop(name, 0) for name in node.input)
            if node.op_type == "Constant":
                continue
            if graph is model.graph and varying.isdisjoint(node.output):
                weights |= dict.fromkeys(node.output[:1], count)  # it only prepares a weight for another node
                continue
            name = layer_of(own, node.op_type)
            layer = layers.setdefault(name, Layer(name=name, position=len(layers)))
            layer.ops += [node.op_type] * (node.op_type not in layer.ops)
            layer.parameters += count
            layer.shape = seen.get(own, shapes.get(next(iter(node.output), "")))
    times = layer_times(profile)
    for name, (ms, ops) in times.items():
        layers.setdefault(name, Layer(name=name, ops=ops, position=len(layers))).ms = ms
    total = sum(ms for ms, _ in times.values()) or 1
    for layer in layers.values() if profile else ():
        layer.ms, layer.share = layer.ms or 0.0, (layer.ms or 0) / total
    return list(layers.values())


def _inferred_shapes(model: onnx.ModelProto) -> Mapping[str, Sequence[Dim] | None]:
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    specs = (spec_of(info) for graph in graphs(model.graph) for info in (*graph.value_info, *graph.output))
    return {str(s.name): s.shape and ["?" if str(d).startswith("unk__") else d for d in s.shape] for s in specs}


@dataclass(frozen=True)
class Row:
    """A layer, or a module with the sums of the rows below it."""

    depth: int
    name: str
    """Within its module."""
    ops: str
    shape: str
    parameters: int
    ms: float | None
    share: float | None
    is_module: bool


def grouped(layers: Sequence[Layer]) -> list[Row]:
    """Dots and slashes in the names give the modules. One that holds a single layer gets no row."""
    ordered = sorted(layers, key=lambda layer: layer.position)
    return list(_rows([(re.split(r"(?<=[^./][./])(?=.)", x.name, maxsplit=_DEEPEST), x) for x in ordered], 0, ""))


def _rows(members: Sequence[tuple[list[str], Layer]], depth: int, prefix: str) -> Iterator[Row]:
    """Each member has the parts of its name that are left. It has none if it is the module's own step."""
    groups = defaultdict(list)
    for parts, layer in members:
        groups[(parts[0].rstrip("./") or parts[0]) if parts else None].append((parts, layer))
    for name, group in groups.items():
        if name is None or len(group) == 1:
            for parts, x in group:
                shape = show_shape(x.shape) if x.shape is not None else "not timed" if x.ms == 0 else ""
                own = prefix + "".join(parts) if parts else "(its own steps)"
                yield Row(
                    depth, clipped(own), clipped(", ".join(x.ops)), clipped(shape), x.parameters, x.ms, x.share, False
                )
            continue
        inner, layers = [(parts[1:], layer) for parts, layer in group], [layer for _, layer in group]
        if all(parts for parts, _ in inner) and len({parts[0].rstrip("./") for parts, _ in inner}) == 1:
            yield from _rows(inner, depth, prefix + group[0][0][0])
            continue
        is_timed = layers[0].ms is not None
        ms, share = (sum(getattr(x, key) for x in layers) if is_timed else None for key in ("ms", "share"))
        yield Row(depth, clipped(prefix + name), "", "", sum(x.parameters for x in layers), ms, share, True)
        yield from _rows(inner, depth + 1, "")
