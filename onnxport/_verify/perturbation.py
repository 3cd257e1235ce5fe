"""Perturbing a model by about one rounding step, to measure what rounding alone can change in its results."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np
import onnx
from onnx import numpy_helper

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._runtime.ort import OrtError, Session

Decision = Literal["rank", "threshold"]
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN")
_RANKING = {"ArgMax": 0, "ArgMin": 0, "TopK": 0, "Hardmax": 0, "NonMaxSuppression": 1, "MaxPool": 0}
"""The operators that choose among values, and the input that holds those values."""
_THRESHOLDS = ("Cast", "Floor", "Ceil", "Round", "Sign", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
JITTER = 2e-5
_NUDGED_ELEMENTS = range(8, 1 << 22)
_MOST_NUDGED = 1 << 24


def nudged(array: Array, seed: int, *, whole_too: bool = False) -> Array:
    """Each float moves to one of its two neighbours, and equal values move alike, so that ties stay ties.

    Zeros stay. So do whole numbers unless `whole_too`, since they may be indices or exponents.
    """
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":  # an input may also be a sequence or a map
        return array
    bits = np.ascontiguousarray(array).view(f"u{array.dtype.itemsize}").reshape(array.shape).astype(np.uint32)
    with np.errstate(over="ignore"):
        up = (bits * np.uint32(2654435761 + 81006 * seed)) >> np.uint32(31)
        moved = np.nextafter(array, np.where(up, np.inf, -np.inf).astype(array.dtype))
    stays = (array == 0 if whole_too else array == np.round(array)) | ~np.isfinite(moved) | ~np.isfinite(array)
    return np.asarray(np.where(stays, array, moved), order="C")


def nudged_feed(feed: Arrays, seed: int, images: Collection[str]) -> Arrays:
    return {name: nudged(array, seed, whole_too=name in images) for name, array in feed.items()}


def with_nudged_weights(file: OnnxFile) -> Session:
    """The smallest weights are nudged first. They are in every layer, so they stand for the rounding of each."""
    model = copy.deepcopy(file.model)
    multiplied = {name for node in model.graph.node if node.op_type in PRODUCTS for name in node.input}
    room = _MOST_NUDGED
    for tensor in sorted(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims)):
        is_half = tensor.data_type == tensor.FLOAT16 and tensor.name in multiplied
        if (size := int(np.prod(tensor.dims))) not in _NUDGED_ELEMENTS or size > room:
            continue
        if is_half or tensor.data_type == tensor.FLOAT:
            with contextlib.suppress(OSError, ValueError, onnx.checker.ValidationError):
                tensor.CopyFrom(numpy_helper.from_array(nudged(file.values_of(tensor), 0), tensor.name))
                room -= size
    return Session(model.SerializeToString(), optimise=False, folder=file.folder)


def jittered_results(file: OnnxFile, feed: Arrays, kind: Decision) -> Iterator[Arrays]:
    """Results when every decision of this kind is made on slightly different values, in opposite ways by turns.

    A ranking gets random changes, which break its ties. A threshold sees all values a little larger or smaller.
    """
    types = _element_types(file.model)
    places = {
        index: position
        for index, node in enumerate(file.model.graph.node)
        if (position := _decided_input(node, kind, types)) is not None
    }
    fed = {info.name for info in file.model.graph.input}
    places = {at: i for at, i in places.items() if kind == "rank" or file.model.graph.node[at].input[i] not in fed}
    for sign in (1, -1) if places else ():
        model = copy.deepcopy(file.model)
        del model.graph.node[:]
        for index, node in enumerate(file.model.graph.node):
            if index in places:
                model.graph.node.extend(_jitter(node.input[places[index]], f"jitter{index}", kind, sign, index))
            model.graph.node.append(node)
            if index in places:
                model.graph.node[-1].input[places[index]] = f"jitter{index}"
        with contextlib.suppress(OrtError):
            session = Session(model.SerializeToString(), optimise=False, folder=file.folder)
            for _ in range(3 if kind == "rank" else 1):
                yield session.run(feed)


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    infos = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return {info.name: info.type.tensor_type.elem_type for info in infos}


def _decided_input(node: onnx.NodeProto, kind: Decision, types: Mapping[str, int]) -> int | None:
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16)
    position = _RANKING.get(node.op_type) if kind == "rank" else 0 if node.op_type in _THRESHOLDS else None
    if position is None or types.get(node.input[position]) != onnx.TensorProto.FLOAT:
        return None
    is_plain_pool = node.op_type == "MaxPool" and len(node.output) == 1
    is_float_cast = node.op_type == "Cast" and any(a.name == "to" and a.i in floats for a in node.attribute)
    return None if is_plain_pool or is_float_cast else position


def _jitter(x: str, y: str, kind: Decision, sign: int, seed: int) -> list[onnx.NodeProto]:
    """`y = x + direction * (|x| + mean |x|) * jitter`, with masks left out of the sizes. Opset 9 has all it needs."""
    nodes: list[onnx.NodeProto] = []

    def op(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(onnx.helper.make_node(op_type, inputs, [f"{y}/{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return str(nodes[-1].output[0])

    def constant(value: float) -> str:
        return op("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    size = op("Abs", x)
    size = op("Where", op("Less", size, constant(1e4)), size, constant(0))
    size = op("Add", op("Add", size, op("ReduceMean", size, keepdims=0)), constant(1e-30))
    direction = op("RandomUniformLike", x, low=-1.0, high=1.0, seed=float(seed)) if kind == "rank" else op("Sign", x)
    op("Add", x, op("Mul", op("Mul", direction, size), constant(sign * JITTER)))
    nodes[-1].output[0] = y
    return nodes
