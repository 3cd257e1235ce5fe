"""Which of a file's nodes fails in ONNX Runtime, and what that node was given.

The runtime's optimiser fuses and renames nodes, so a failure is repeated on the graph as the file has it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np
import onnx

from onnxport._base.specs import Arrays
from onnxport._check import nodes
from onnxport._check.findings import Findings, Place
from onnxport._check.nodes import Visit, label_of
from onnxport._check.types import fixed_shape
from onnxport._formats.onnx_file import LARGE, OnnxFile, graphs
from onnxport._runtime.ort import OrtError, Session

_FAILING_NODE = re.compile(r"Non-zero status code returned while running (\w+) node\. Name:'(.*?)' Status Message: ")
_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Max", "Min", "Mul", "Or", "Pow", "Sub", "Where")


@dataclass(frozen=True)
class Failure:
    cause: str
    place: Place | None = None
    position: int = -1
    """Among the visits, or -1 for a node that the file does not have."""


class Blame:
    def __init__(self, file: OnnxFile, visits: Sequence[Visit]) -> None:
        self._file, self._visits = file, visits
        self._before = lru_cache(maxsize=1)(self._load_before)  # one node is asked about at many sizes

    @cached_property
    def _model(self) -> onnx.ModelProto:
        """A copy in which every node has the name that reports give it."""
        model = onnx.ModelProto()
        model.CopyFrom(self._file.model)
        for body in [*(graph.node for graph in graphs(model.graph)), *(f.node for f in model.functions)]:
            for index, node in enumerate(body):
                node.name = label_of(node, index)
        return model

    @cached_property
    def _session(self) -> Session:
        return self._load(self._model)

    def _load(self, model: onnx.ModelProto) -> Session:
        return Session(model.SerializeToString(), optimise=False, folder=self._file.folder, frugal=True)

    def _load_before(self, index: int, wanted: tuple[str, ...]) -> Session | None:
        """The main graph up to a node, giving those of `wanted` that it makes. None if it makes none of them."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.node[index:], model.graph.output[:]
        made = {name for node in model.graph.node for name in node.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name in made)
        return self._load(model) if model.graph.output else None

    def locate(self, feed: Arrays, error: str) -> Failure:
        """The innermost node that fails on this feed. `error` is that of the optimised graph."""
        with suppress(OrtError):
            session = self._session
            try:
                session.run(feed)
            except OrtError as unoptimised:
                error = str(unoptimised)
        matches = list(_FAILING_NODE.finditer(error))
        if not matches:
            return Failure(error[:400])
        op, name = matches[-1].groups()
        cause = re.sub(r"^.* was false\. (?=.)|^\[with .*?\] ", "", error[matches[-1].end() :])[:400].rstrip(".")
        alike = {visit.place.where: at for at, visit in enumerate(self._visits) if visit.node.op_type == op}
        inner = [where for where in alike if "/" in where and name.endswith(where.rpartition("/")[2])]
        where = name if name in alike else inner[0] if len(inner) == 1 else None
        return Failure(cause, Place(op, where or name or "?"), alike.get(where or "", -1))

    def given(self, failure: Failure, feed: Arrays) -> Visit | None:
        """A node of the main graph with the shapes and small values of its inputs, if the nodes before it run."""
        where = failure.place.where if failure.place else None
        index = next((at for at, node in enumerate(self._model.graph.node) if node.name == where), None)
        if index is None or failure.position < 0:
            return None
        visit = self._visits[failure.position]
        try:
            session = self._before(index, tuple(visit.types))
            found = feed | (session.run(feed) if session else {})
        except OrtError:
            return None
        arrays = {name: x for name, x in found.items() if name in visit.types and isinstance(x, np.ndarray)}
        kind = onnx.helper.np_dtype_to_tensor_dtype
        types = {name: onnx.helper.make_tensor_type_proto(kind(x.dtype), x.shape) for name, x in arrays.items()}
        small = {name: onnx.numpy_helper.from_array(x) for name, x in arrays.items() if x.size <= LARGE}
        return replace(visit, types={**visit.types, **types}, constants={**visit.constants, **small})


def shapes_of(visit: Visit) -> list[list[int | None]]:
    return [list(fixed_shape(kind)) for kind in visit.types.values()]


def is_valid(visit: Visit) -> bool:
    """Whether the standard lets the node take inputs of these shapes, and they give a result that is not empty."""
    findings = Findings()
    schema = nodes.find_schema(visit, findings, will_run=False)
    outputs = nodes.infer(visit, visit.node, schema, findings, report_shapes=True) if schema else None
    dims = [dim for kind in (outputs or {}).values() for dim in kind.tensor_type.shape.dim]
    return outputs is not None and all(dim.dim_value > 0 for dim in dims if dim.HasField("dim_value"))


def fixed_count(visit: Visit) -> int | None:
    """How many elements a Reshape makes of whatever it is given. None for any other node, or if a size is -1."""
    target = visit.constant(1) if visit.node.op_type == "Reshape" else None
    if target is None or -1 in target:
        return None
    given = [*shapes_of(visit)[0], *[1] * len(target)]
    return int(np.prod([size or given[axis] or 0 for axis, size in enumerate(target)]))


def misfit(visit: Visit) -> dict[int, Fraction]:
    """The proportion of sizes that must be equal and are not: a Reshape's two counts, or each axis of a broadcast."""
    shapes = [[size or 0 for size in fixed_shape(visit.types[name])] for name in visit.node.input if name]
    pairs = []
    if (count := fixed_count(visit)) is not None:
        pairs = [(math.prod(shapes[0]), count)]
    elif visit.node.op_type in _BROADCASTING:
        pairs = [(1, 1) if 1 in pair else pair for pair in zip(shapes[0][::-1], shapes[-1][::-1], strict=False)]
    return {axis: Fraction(one, other) for axis, (one, other) in enumerate(pairs) if other and one != other}
