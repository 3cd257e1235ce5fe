"""Finding the first tensor, of those that two files both name, at which they differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, names_read
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.similarity import show_similarity, similarity_of


@dataclass(frozen=True, kw_only=True)
class Parting:
    tensor: str
    node: str
    """The node of the first model that makes it or, if that has no name, the tensor's."""
    op: str
    max_error: float
    similarity: float

    def __str__(self) -> str:
        return f"{self.tensor!r} ({self.op}): error {self.max_error:.1e}, similarity {show_similarity(self.similarity)}"


def first_parting(
    files: Sequence[OnnxFile], feeds: Sequence[Arrays], tolerance: float, min_similarity: float | None
) -> Parting | None:
    """The first that is less similar than `min_similarity` or, without one, is off by more than `tolerance`.

    Tensors that share only a name, and not a shape, are passed over.
    """
    makers = [_computed(file.model.graph, feed) for file, feed in zip(files, feeds, strict=True)]
    shared = [name for name in makers[0] if name in makers[1]]
    try:
        want, got = (_values(file, feed, shared) for file, feed in zip(files, feeds, strict=True))
    except OrtError:
        return None
    for name in shared:
        ours, theirs = got[name], want[name]
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)) or ours.shape != theirs.shape:
            continue
        if theirs.dtype.kind in "biuf" and np.isfinite(theirs).any():
            found, node = similarity_of([{name: ours}], [{name: theirs}], [1]), makers[0][name]
            if not found.meets(min_similarity) if min_similarity else found.max_error > tolerance:
                figures = {"max_error": found.max_error, "similarity": found.similarity}
                return Parting(tensor=name, node=node.name or name, op=node.op_type, **figures)
    return None


def _computed(graph: onnx.GraphProto, inputs: Iterable[str]) -> dict[str, onnx.NodeProto]:
    """The tensors that depend on an input, with the nodes that make them."""
    varying, makers = set(inputs), {}
    for node in graph.node:
        if not varying.isdisjoint(names_read(node)):
            varying.update(node.output)
            makers.update(dict.fromkeys(filter(None, node.output), node))
    return makers


def _values(file: OnnxFile, feed: Arrays, names: Sequence[str]) -> Arrays:
    """A tensor that is only quantised is read after that, since quantising stands in for a Relu that was removed."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in file.model.graph.node:
        for name in node.input[:1] if "QuantizeLinear" in node.op_type else node.input:
            readers.setdefault(name, []).append(node)

    def as_used(name: str) -> str:
        if [node.op_type for node in readers.get(name, ())] != ["QuantizeLinear"]:
            return name
        later = readers.get(readers[name][0].output[0], ())
        return next((node.output[0] for node in later if node.op_type == "DequantizeLinear"), name)

    sources = {name: as_used(name) for name in names}
    found = Session(file.path, optimise=False, expose=list(dict.fromkeys(sources.values()))).run(feed)
    return {name: found[source] for name, source in sources.items()}
