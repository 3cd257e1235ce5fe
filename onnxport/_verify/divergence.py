"""Finding the first tensor of a graph at which a candidate and a reference differ."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnxport._base.specs import Array, Arrays
from onnxport._runtime.execution import RuntimeFailed
from onnxport._runtime.ort import Session
from onnxport._verify.measure import LayerError, describe, relative_error

Side = Callable[[Sequence[str]], Arrays]
"""Gives the named inner tensors, for the feed on which the results differed."""
Test = Callable[[str, Array, Array], bool]
"""Gets a tensor's name, the candidate's values and the reference's, and says whether they differ."""


@dataclass(kw_only=True)
class Divergence:
    tensor: str
    node: str
    """The name of the node that makes the tensor or, if it has none, the tensor's."""
    op: str
    attributes: dict[str, object]
    max_error: float
    difference: str
    similarity: float | None = None
    """Between two files, the cosine of the two tensors."""
    cause: str | None = None
    """Between runtimes, a known fault of either that fits this node."""


def first_divergence(
    graph: onnx.GraphProto,
    names: Collection[str],
    candidate: Side,
    reference: Side,
    differs: Test,
    *,
    same_shapes: bool = False,
) -> tuple[Divergence | None, list[LayerError]]:
    """Compare the named tensors in the graph's order, and also give the error of each that was looked at.

    Those that the reference does not give are passed over and, with `same_shapes`, those that have another shape.
    """
    errors: dict[str, float] = {}
    makers = {name: node for node in graph.node for name in node.output if name in names}
    want = reference(list(makers)) if makers else {}

    def first_among(some: Sequence[str]) -> Divergence | None:
        got = candidate(some) if some else {}
        some = [name for name in some if isinstance(want[name], np.ndarray) and isinstance(got[name], np.ndarray)]
        some = [name for name in some if not same_shapes or got[name].shape == want[name].shape]
        errors.update({name: relative_error(got[name], want[name]) for name in some})
        wrong = (name for name in some if differs(name, got[name], want[name]))
        return next((_described(name, makers[name], got[name], want[name]) for name in wrong), None)

    ordered = [name for name in makers if name in want]
    try:
        first = first_among(ordered)
    except RuntimeFailed as error:
        if error.kind == "timed_out":
            raise
        first = _bisect(ordered, makers, [info.name for info in graph.output], first_among)
    tensor = first and first.tensor
    return first, [LayerError(x, makers[x].op_type, errors[x], x == tensor) for x in ordered if x in errors]


def _bisect(
    names: Sequence[str],
    makers: Mapping[str, onnx.NodeProto],
    outputs: Iterable[str],
    first_among: Callable[[Sequence[str]], Divergence | None],
) -> Divergence | None:
    """For a runtime that cannot return every inner tensor: ask only for those that cross a cut through the graph."""
    last_use = dict.fromkeys(outputs, len(names))
    for position, name in enumerate(names):
        for source in makers[name].input:
            last_use[source] = max(position, last_use.get(source, 0))
    first, low, high = None, 0, len(names)
    while low < high:
        middle = (low + high) // 2
        crossing = [name for name in names[low:middle] if last_use.get(name, 0) > middle]
        if wrong := first_among([*crossing, names[middle]]):
            first, high = wrong, names.index(wrong.tensor)
        else:
            low = middle + 1
    return first


def beyond(tolerance: float) -> Test:
    return lambda _, got, want: relative_error(got, want) > tolerance


def in_onnx_runtime(model: Path, feed: Arrays) -> Side:
    """It raises `OrtError` if the tensors cannot be had."""
    return lambda names: Session(model, optimise=False, expose=list(dict.fromkeys(names))).run(feed)


def _described(name: str, node: onnx.NodeProto, got: Array, want: Array) -> Divergence:
    error = relative_error(got, want)
    return Divergence(
        tensor=name,
        node=node.name or name,
        op=node.op_type,
        attributes={attribute.name: _plain_value(attribute) for attribute in node.attribute},
        max_error=error,
        difference=describe(name, got, want, error).description,
    )


def _plain_value(attribute: onnx.AttributeProto) -> object:
    def plain(value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, float):
            return float(f"{value:.7g}")
        return value if isinstance(value, int) else f"<{type(value).__name__.removesuffix('Proto').lower()}>"

    value = onnx.helper.get_attribute_value(attribute)
    return [plain(item) for item in value] if isinstance(value, list) else plain(value)
