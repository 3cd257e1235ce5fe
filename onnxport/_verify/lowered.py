"""Which outputs one of two files computes at a lower precision than the other."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx

from onnxport._formats.onnx_file import OnnxFile, graphs
from onnxport._verify.criteria import PRECISIONS
from onnxport._verify.outputs import Outputs

_PRECISIONS = {"float16": "fp16", "bfloat16": "fp16", "int8": "int8", "uint8": "int8", "int4": "int4", "uint4": "int4"}
_LEAST_SHARE = 0.15
"""Of an output's weights. `optimize` leaves up to three quarters of a model's at a higher precision."""
_SMALL_TABLE = 1 << 12


def lowered_outputs(first: OnnxFile, second: OnnxFile, names: Mapping[str, str]) -> tuple[list[str], str | None]:
    """Those outputs, and the lowest precision among them. `names` gives each output's name in the second file."""
    lowered, found, outputs = [], set(), (Outputs(first.model), Outputs(second.model))
    packed = [_packed_in_bytes(file.model) for file in (first, second)]
    for ours, theirs in ((outputs[0][name], outputs[1][other]) for name, other in names.items()):
        sides = [(first, ours.weights), (second, theirs.weights)]
        common = set.intersection(*({_content(file, tensor) for tensor in weights} for file, weights in sides)) - {None}
        shares = [_shares(*side, own, common) for side, own in zip(sides, packed, strict=True)]
        own = {each for each in PRECISIONS if abs(shares[0].get(each, 0) - shares[1].get(each, 0)) >= _LEAST_SHARE}
        own |= {"fp16"} if theirs.tolerance > ours.tolerance else set()
        lowered += [ours.name] * bool(own)
        found |= own
    return lowered, max(found, key=PRECISIONS.index, default=None)


def _packed_in_bytes(model: onnx.ModelProto) -> set[str]:
    """ONNX Runtime's own operators keep two 4-bit weights in each byte, unless they say otherwise."""
    places = {"MatMulNBits": 1, "GatherBlockQuantized": 0}
    nodes = (node for graph in graphs(model.graph) for node in graph.node if node.op_type in places)
    narrow = (node for node in nodes if not any(item.name == "bits" and item.i == 8 for item in node.attribute))
    return {node.input[places[node.op_type]] for node in narrow}


def _shares(
    file: OnnxFile, weights: Sequence[onnx.TensorProto], packed: Collection[str], common: set[bytes | None]
) -> dict[str | None, float]:
    """Of each precision. A small table that holds the same values in both files has lost nothing, whatever its type."""
    counts = Counter[str | None]()
    for tensor in weights:
        precision = _PRECISIONS.get(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name)
        precision, times = ("int4", 2) if precision == "int8" and tensor.name in packed else (precision, 1)
        counts[None if _content(file, tensor) in common else precision] += times * math.prod(tensor.dims)
    return {precision: count / max(1, counts.total()) for precision, count in counts.items()}


def _content(file: OnnxFile, tensor: onnx.TensorProto) -> bytes | None:
    if math.prod(tensor.dims) > _SMALL_TABLE or tensor.data_type in (tensor.STRING, tensor.INT4, tensor.UINT4):
        return None
    return file.values_of(tensor).astype(np.float64).tobytes()
