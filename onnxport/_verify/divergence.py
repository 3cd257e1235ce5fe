"""Finding where a model first departs from its reference."""

from __future__ import annotations

from pathlib import Path

from onnxport._contract import Reference, ReferenceFailed
from onnxport._formats.onnx_file import read_onnx
from onnxport._ort import OrtError, Session
from onnxport._specs import Arrays
from onnxport._verify.measure import relative_error


def first_divergence(model: Path, reference: Reference, feed: Arrays, tolerance: float) -> str | None:
    """The description of the first of `reference.layers` that differs."""
    nodes = read_onnx(model).model.graph.node
    names = [name for node in nodes for name in node.output if name in reference.layers]
    if not names:
        return None
    try:
        got = Session(model, optimise=False, expose=names).run(feed)
        (want,) = reference.run([feed], names)
    except (OrtError, ReferenceFailed):
        return None
    differing = (name for name in names if name in want and relative_error(got[name], want[name]) > tolerance)
    return next((reference.layers[name] for name in differing), None)
