"""Where two ONNX files part: the first tensor that both name, and at which they differ."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, computed_from
from onnxport._runtime.ort import OrtError
from onnxport._verify.criteria import dissimilarity_of_one
from onnxport._verify.divergence import Divergence, Side, first_divergence, in_onnx_runtime
from onnxport._verify.measure import LayerError
from onnxport._verify.similarity import Similarity, Tally, show_similarity


def first_parting(
    files: Sequence[OnnxFile], feeds: Sequence[Arrays], tolerance: float, min_similarity: float | None
) -> tuple[Divergence | None, list[LayerError]]:
    """The first that is less similar than `min_similarity` or, without one, is off by more than `tolerance`.

    The errors of all tensors follow. Those that share only a name, and not a shape, are passed over.
    """
    measured: dict[str, Similarity] = {}

    def differs(name: str, got: Array, want: Array) -> bool:
        if want.dtype.kind not in "biuf" or not np.isfinite(want).any():
            return False
        measured[name] = found = Tally().add({name: got}, {name: want}, 1).result()
        return bool(dissimilarity_of_one(found, min_similarity)) if min_similarity else found.max_error > tolerance

    first, second = (set(computed_from(feed, file.model.graph)) for file, feed in zip(files, feeds, strict=True))
    reference, candidate = map(_as_used, files, feeds)
    try:
        graph, shared = files[0].model.graph, first & second
        parting, errors = first_divergence(graph, shared, candidate, reference, differs, same_shapes=True)
    except OrtError:
        return None, []
    if parting:
        parting.similarity = measured[parting.tensor].similarity
    return parting, errors


def show_parting(parting: Divergence) -> str:
    figures = f"error {parting.max_error:.1e}, similarity {show_similarity(parting.similarity or 0)}"
    return f"{parting.tensor!r} ({parting.op}): {figures}"


def _as_used(file: OnnxFile, feed: Arrays) -> Side:
    """A tensor that is only quantised is read after that, since quantising stands in for a Relu that was removed."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in file.model.graph.node:
        for name in node.input[:1] if "QuantizeLinear" in node.op_type else node.input:
            readers.setdefault(name, []).append(node)

    def source(name: str) -> str:
        if [node.op_type for node in readers.get(name, ())] != ["QuantizeLinear"]:
            return name
        later = readers.get(readers[name][0].output[0], ())
        return next((node.output[0] for node in later if node.op_type == "DequantizeLinear"), name)

    def values(names: Sequence[str]) -> Arrays:
        found = in_onnx_runtime(file.path, feed)([source(name) for name in names])
        return {name: found[source(name)] for name in names}

    return values
