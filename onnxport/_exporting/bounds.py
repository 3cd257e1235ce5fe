"""Making a model fail past a size at which its source takes another branch, so that it never gives other numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np
import onnx
from onnx import TensorProto

from onnxport._base.conditions import Expression, SizeCondition
from onnxport._base.dims import axes_in, formula_of
from onnxport._base.job import Job
from onnxport._base.problems import UsageError
from onnxport._base.specs import BATCH
from onnxport._exporting.contract import Conversion
from onnxport._formats.metadata import Metadata
from onnxport._formats.onnx_file import graphs, input_specs
from onnxport._inputs.data import real_feeds
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.trials import Plan

_PREFIX = "size_limit/"
_MULTIPLIABLE = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


def past_the_bounds(conversion: Conversion, sizes: Mapping[str, int]) -> Conversion | None:
    """The same with no guard, to be verified beyond each bound. None if it has no bound."""
    if not any(condition.bounds(sizes) for condition in conversion.conditions):
        return None
    return replace(
        conversion, conditions=(), branches=conversion.conditions, doubtful_sizes=sizes_to_try(conversion, sizes)
    )


def sizes_to_try(conversion: Conversion, sizes: Mapping[str, int]) -> dict[str, list[int]]:
    """The doubtful sizes, each bound, and 1.5 times each bound.

    Just past a bound both branches often agree, as when a window of attention hides nothing yet.
    """
    found = {axis: list(others) for axis, others in conversion.doubtful_sizes.items()}
    for axis, size in (pair for condition in conversion.conditions for pair in condition.bounds(sizes).items()):
        found[axis] = sorted({*found.get(axis, ()), size, size * 3 // 2})
    return found


def limit_sizes(conversion: Conversion, sizes: Mapping[str, int], job: Job) -> dict[str, int]:
    """Guard the model against its source's bounds, and against each doubtful size that is too large to verify.

    The other side of any other condition becomes a doubtful size.
    Returns the least size that fails on each axis. Afterwards the conversion's `conditions` are those guarded.
    """
    conditions = [replace(c, needs_guard=True) if _needs_multiples(c, sizes) else c for c in conversion.conditions]
    conversion.conditions = conversion.branches = conditions
    plan, further = Plan(conversion.model, conversion, sizes), dict[str, list[int]]()
    doubtful = {axis: [*conversion.doubtful_sizes.get(axis, ())] for axis in sizes}
    for condition in (condition for condition in conversion.conditions if not condition.is_bound(sizes)):
        for axis in sizes if job.wants_reference else ():
            doubtful[axis] += [size for size in condition.crossings(axis, sizes) if size not in doubtful[axis]]
    conversion.doubtful_sizes = doubtful
    for index, condition in enumerate(conditions):
        points = [] if condition.needs_guard else condition.special_points(sizes)
        if job.wants_reference and all(map(plan.can_afford, points)):
            conversion.doubtful_points = [*conversion.doubtful_points, *points]
        elif points:
            conditions[index] = replace(condition, needs_guard=True)
    untried = plan.untried()
    for axis, size in sizes.items():
        if any(condition.freezes(axis, sizes) for condition in conversion.conditions):
            most = plan.largest_affordable(axis)  # the frozen number may count only when the size is large
            further[axis] = [other for other in (size * 16, size * 256) if other < most]
            untried[axis] = min(untried.get(axis, most + 1), most + 1)
    every = [*conversion.conditions, *(SizeCondition(("Less", axis, size)) for axis, size in untried.items())]
    conversion.conditions, limits = guard(conversion.model, every, sizes, job)
    for axis, size in limits.items():
        further.setdefault(axis, []).append(size - 1)
    conversion.doubtful_sizes = {axis: [*doubtful[axis], *further.get(axis, ())] for axis in sizes}
    if conversion.conditions:
        _require_data_within(conversion, job)
    return limits


def _needs_multiples(condition: SizeCondition, sizes: Mapping[str, int]) -> bool:
    """No trial takes its other side, which lies only between the multiples that `--input` names."""
    return condition.fails_between_multiples(sizes) and not any(condition.crossings(axis, sizes) for axis in sizes)


def guard(
    model: onnx.ModelProto, conditions: Sequence[SizeCondition], sizes: Mapping[str, int], job: Job
) -> tuple[list[SizeCondition], dict[str, int]]:
    """Add a guard for the conditions that are bounds. Returns those, and the least size that fails on each axis."""
    guarded = [condition for condition in dict.fromkeys(conditions) if condition.is_bound(sizes)]
    bounds, limits = {condition: condition.bounds(sizes) for condition in guarded}, dict[str, int]()
    for axis, size in (pair for found in bounds.values() for pair in found.items()):
        limits[axis] = min(size, limits.get(axis, size))
    for condition, found in bounds.items():
        if found and not found.items() & limits.items():  # another condition fails first
            continue
        code = (
            f"the code at {condition.where} takes another branch" if condition.where else "the source may change course"
        )
        points = (", ".join(f"{a} {n}" for a, n in p.items() if a != BATCH) for p in condition.special_points(sizes))
        when = next((f"at particular sizes, such as {point}" for point in points), _when(found, sizes))
        if condition.reason:
            job.warn("size_limit", f"{condition.reason}, so the file fails at any other.")
            continue
        message = f"{code} {when}, so the file fails there."
        advice = "For such an input, export a file with its size in --input."
        job.warn("size_limit", f"{message} {advice}", where=next(iter(found), None))
    if guarded:
        _Guard(model.graph).add(guarded, f"the source model may compute something else {_when(limits, sizes)}")
    return guarded, limits


def fail_unless(graph: onnx.GraphProto, expression: Expression, reason: str) -> None:
    """The runtime's error will quote the reason."""
    _Guard(graph).add([SizeCondition(expression)], reason)


def _when(bounds: Mapping[str, int], sizes: Mapping[str, int]) -> str:
    if len(bounds) == 1:
        return next(f"once {axis} reaches {size:,}" for axis, size in bounds.items())
    examples = (", ".join(f"{a} {size if a == axis else sizes[a]:,}" for a in bounds) for axis, size in bounds.items())
    return f"for large inputs, such as {' or '.join(examples)}" if bounds else "at sizes that were not verified"


def _require_data_within(conversion: Conversion, job: Job) -> None:
    specs = input_specs(conversion.model)
    metadata = Metadata(preprocessing=conversion.preprocessing, states=conversion.states)
    for name, feed in real_feeds(job, specs, metadata).items():
        for condition in (c for c in conversion.conditions if not c.holds(sizes_in(feed, specs))):
            place = f" at {condition.where}" if condition.where else ""
            message = f"at the sizes of this input the model's code takes another branch{place} than the exported one."
            advice = "Leave this input out, and export another file for it, with its sizes in --input."
            raise UsageError("data_does_not_fit", message, advice=advice, file=name)


class _Guard:
    """Multiplies an input by a one that cannot be computed past the bound.

    The one is the sum of two halves, to which a list of zeros is added: one zero within the bound, and three past it.
    Every runtime refuses that, and names the node. Sizes are computed in float64, which holds them exactly and has
    every operator that is needed from opset 9 on.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._nodes = graph, list[onnx.NodeProto]()
        dims = ((info, index, dim) for info in graph.input for index, dim in enumerate(info.type.tensor_type.shape.dim))
        self._places = {dim.dim_param: (info, index) for info, index, dim in reversed(list(dims)) if dim.dim_param}
        self._read: list[onnx.ValueInfoProto] = []

    def add(self, conditions: Sequence[SizeCondition], reason: str) -> None:
        holds = reduce(lambda a, b: self._op("Mul", a, b), (self._value(item.expression) for item in conditions))
        count = self._op("Sub", self._constant([3.0]), self._op("Add", holds, holds))
        zeros = self._op("ConstantOfShape", self._op("Cast", count, to=TensorProto.INT64))
        one = self._op("Add", zeros, self._constant(np.full(2, 0.5, np.float32)))
        self._nodes[-1].name = _PREFIX + reason
        source, kind = self._read[0].name, self._read[0].type.tensor_type.elem_type
        working = kind if kind in _MULTIPLIABLE else TensorProto.FLOAT
        one = self._op("Cast", self._op("ReduceSum", one, keepdims=0), to=working)
        checked = self._op("Cast", self._op("Mul", self._op("Cast", source, to=working), one), to=kind)
        for node in (node for graph in graphs(self._graph) for node in graph.node):
            node.input[:] = [checked if name == source else name for name in node.input]
        for position, node in enumerate(self._nodes):
            self._graph.node.insert(position, node)

    def _value(self, expression: Expression) -> str:
        if isinstance(expression, str):
            return self._size(expression)
        if not isinstance(expression, tuple):
            return self._constant(float(expression))
        operation, operands = expression[0], [self._value(operand) for operand in expression[1:]]
        if operation == "Floor":  # ONNX Runtime has long lacked it in float64
            whole = self._op("Cast", self._op("Cast", *operands, to=TensorProto.INT64), to=TensorProto.DOUBLE)
            return self._op("Sub", whole, self._op("Cast", self._op("Less", *operands, whole), to=TensorProto.DOUBLE))
        result = self._op(operation, *operands)
        return self._op("Cast", result, to=TensorProto.DOUBLE) if operation == "Less" else result

    def _size(self, axis: str) -> str:
        if axis not in self._places:
            return self._value(self._formula(axis))
        info, index = self._places[axis]
        self._read.append(info)
        size = self._op("Gather", self._op("Shape", info.name), self._constant(np.int64(index)))
        return self._op("Cast", size, to=TensorProto.DOUBLE)

    def _formula(self, dim: str) -> Expression:
        """For an axis that no input has by itself, or a sum that none has."""
        terms, offset = formula_of(dim)
        if [dim] != axes_in(dim):
            parts = (("Div", ("Mul", axis, times), count) for axis, times, count in terms)
            return reduce(lambda a, b: ("Add", a, b), parts, cast(Expression, offset))
        holder = next(other for other in self._places if axes_in(other) == [dim])
        ((_, times, count),), offset = formula_of(holder)
        return ("Div", ("Mul", ("Sub", holder, offset), count), times)

    def _constant(self, value: Any) -> str:
        return self._op("Constant", value=onnx.numpy_helper.from_array(np.asarray(value)))

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{_PREFIX}{kind}_{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(kind, inputs, [name], name, **attributes))
        return name
