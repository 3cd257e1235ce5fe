"""Measuring which inputs of a matrix are large, since an error in the weights that they meet does most harm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._optimize.passes.layers import Layer
from onnxport._runtime.ort import Session


def measure_importance(file: OnnxFile, layers: Sequence[Layer], feeds: Iterable[Arrays]) -> dict[str, Array]:
    """The mean square of each input, for the matrices that the main graph multiplies by. Raises `OrtError`.

    Every row counts alike. Otherwise a text's first token, whose values are huge, would decide alone.
    """
    products = {node.name: node.input[0] for node in file.model.graph.node if node.op_type in ("MatMul", "Gemm")}
    sources = {x.weight: products[name] for x in layers if x.is_matrix for name in x.nodes if name in products}
    names = list(dict.fromkeys(sources.values()))
    session, sums = Session(file.path, expose=names, frugal=True), dict.fromkeys(names, np.zeros(()))
    for feed in feeds:
        results = session.run(feed)
        for name in names:
            squares = np.square(results[name].reshape(-1, results[name].shape[-1]), dtype=np.float64)
            with np.errstate(invalid="ignore"):
                sums[name] = sums[name] + np.nansum(squares / squares.sum(1, keepdims=True), axis=0)
    shares = {name: total / total.mean() for name, total in sums.items() if total.any()}
    floored = {name: (share + max(np.median(share), 0.01) / 10).astype(np.float32) for name, share in shares.items()}
    return {weight: floored[name] for weight, name in sources.items() if name in floored}
