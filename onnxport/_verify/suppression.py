"""Recording what a detector computes before its non-maximum suppression.

On a made-up input a detector finds little or nothing, so its outputs say nothing about most of its boxes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from onnxport._base.problems import MismatchError
from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, computed_from, input_specs, names_read
from onnxport._formats.recording import RecordedRun
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.measure import relative_error
from onnxport._verify.reference import Reference

_MOST_VALUES = 1 << 14
_MARGIN = 10
"""In tolerances. These tensors are there to show a changed layer, and get none of the excuses that outputs get."""


def with_inner_tensors(
    runs: Sequence[RecordedRun], file: OnnxFile, reference: Reference, tolerance: float
) -> list[RecordedRun]:
    """The first run gets the framework's last tensors before the suppression. The file must agree with them."""
    if not (names := _before_suppression(file, reference.layers)):
        return list(runs)
    (found,) = reference.run([runs[0].inputs], names)
    inner = {name: _thinned(array) for name, array in found.items() if array.dtype.kind == "f"}
    require_same_inner_tensors(file, runs[0].inputs, inner, tolerance, reference.name)
    return [replace(runs[0], inner=inner), *runs[1:]]


def _before_suppression(file: OnnxFile, known: Collection[str]) -> list[str]:
    """On each way back from a suppression, the first tensor that the framework can show and that follows no other."""
    graph = file.model.graph
    makers = {name: node for node in graph.node for name in node.output}
    suppressions = [node for node in graph.node if node.op_type == "NonMaxSuppression"]
    varying = set(computed_from([str(spec.name) for spec in input_specs(file.model)], graph, ["Shape", "Size"]))
    later = set(computed_from([name for node in suppressions for name in node.output], graph))
    pending, seen, found = [name for node in suppressions for name in node.input], set(), []
    while pending:
        if (name := pending.pop()) in seen or name not in varying or name not in makers:
            continue
        seen.add(name)
        if name in known and name not in later:
            found.append(name)
        else:
            pending += names_read(makers[name])
    return sorted(found)


def _thinned(array: Array) -> Array:
    """Every so many values. The step shares no factor with a row, so that every column is met."""
    step = array.size // _MOST_VALUES + 1
    while np.gcd(step, array.size) > 1:
        step += 1
    return np.array(array.reshape(-1)[::step])


def require_same_inner_tensors(file: OnnxFile, feed: Arrays, inner: Arrays, tolerance: float, other: str) -> None:
    """A tensor that the file does not have in that size was rewritten away, and does not count."""
    made = {name for node in file.model.graph.node for name in node.output}
    if not (names := [name for name in inner if name in made]):
        return
    try:
        results = Session(file.path, expose=names, frugal=True).run(feed)
    except OrtError:
        return  # the outputs' own runs report that
    for name in names:
        got = _thinned(results[name])
        if got.shape == inner[name].shape and (error := relative_error(got, inner[name])) > _MARGIN * tolerance:
            message = f"the result differs from {other} before its detections are chosen: {name!r} is off by"
            advice = "Check that the weights are the same, or raise the tolerance if this error is acceptable."
            raise MismatchError("mismatch", f"{message} {error:.1e} of the largest value.", advice=advice, where=name)
