"""Reporting the values that leave Chainer's graph, and the part of a model that converts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from onnxport.graph import Value
from onnxport.plugin import Problem
from onnxport_chainer.child.replies import Recorded

_ESCAPE = (
    "a value leaves Chainer's graph here, as a Python number or through NumPy that cannot be traced, and is then used."
    " The export would hold for one input only: compute it with `chainer.functions`"
)


def _made_before_any_escape(trace: Recorded) -> list[str]:
    """The names of links' results. What the model returns is not among them, since a later branch may choose it."""
    first = min((escape["position"] for escape in trace["escapes"]), default=math.inf)
    made = {tensor for index, node in enumerate(trace["nodes"]) if index < first for tensor in node["outputs"]}
    return [name for name in trace["links"] if trace["names"][name] in made]


def find_escapes(traces: Sequence[Recorded], outputs: Sequence[str], file: str | None) -> list[Problem]:
    """One problem for each source line, unless all `outputs` are complete before the first."""
    lines: list[str] = []
    for trace in traces:
        if trace["escapes"] and not (outputs and set(outputs) <= set(_made_before_any_escape(trace))):
            lines += [escape["where"] for escape in trace["escapes"]]
    return [Problem("array_escape", _ESCAPE, file, ".array", 1, where) for where in dict.fromkeys(lines)]


def last_converted_links(trace: Recorded, values: Mapping[str, Value]) -> list[str]:
    """The links' results that convert and that lead to no later one: all the heads of a detector, say."""
    found = {trace["names"][name]: name for name in _made_before_any_escape(trace)}
    found = {tensor: name for tensor, name in found.items() if tensor in values and values[tensor].known}
    earlier: set[str] = set()
    for node in reversed(trace["nodes"]):
        if any(tensor in found or tensor in earlier for tensor in node["outputs"]):
            earlier.update(node["inputs"])
    return [name for tensor, name in found.items() if tensor not in earlier]
