"""Which outputs one of two files computes at a lower precision than the other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from onnxport._formats.onnx_file import OnnxFile
from onnxport._verify.outputs import Outputs, sizes_by_type
from onnxport._verify.similarity import MIN_SIMILARITY

_TYPES = {"int8": ("int8", "uint8", "int4", "uint4"), "fp16": ("float16", "bfloat16")}
_LEAST_SHARE = 0.15
"""Of an output's weights. `optimize` leaves up to three quarters of a model's in float32."""
_SMALL_TABLE = 1 << 12


def lowered_outputs(first: OnnxFile, second: OnnxFile, names: Mapping[str, str]) -> dict[str, float]:
    """The least similarity of each. `names` gives each output's name in the second file."""
    limits, outputs = {}, (Outputs(first.model), Outputs(second.model))
    for ours, theirs in ((outputs[0][name], outputs[1][other]) for name, other in names.items()):
        if theirs.tolerance > ours.tolerance:
            limits[ours.name] = MIN_SIMILARITY["fp16"]
        sides = [(first, ours.weights), (second, theirs.weights)]
        common = set.intersection(*({_content(file, tensor) for tensor in weights} for file, weights in sides)) - {None}
        for precision, types in _TYPES.items():
            shares = [_share(file, weights, types, common) for file, weights in sides]
            if abs(shares[0] - shares[1]) >= _LEAST_SHARE:
                limits[ours.name] = min(MIN_SIMILARITY[precision], limits.get(ours.name, 1))
    return limits


def _share(
    file: OnnxFile, weights: Sequence[onnx.TensorProto], types: Sequence[str], common: set[bytes | None]
) -> float:
    """A small table that holds the same values in both files has lost nothing, whatever its type."""
    sizes = sizes_by_type(tensor for tensor in weights if _content(file, tensor) not in common)
    return sum(sizes[dtype] for dtype in types) / max(1, sizes_by_type(weights).total())


def _content(file: OnnxFile, tensor: onnx.TensorProto) -> bytes | None:
    if math.prod(tensor.dims) > _SMALL_TABLE or tensor.data_type in (tensor.STRING, tensor.INT4, tensor.UINT4):
        return None
    return file.values_of(tensor).astype(np.float64).tobytes()
