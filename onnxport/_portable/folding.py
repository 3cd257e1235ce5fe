"""Working out constants and shapes ahead of time. The old runtimes need them as weights or attributes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnx

from onnxport._base.dims import Dim
from onnxport._base.specs import Array
from onnxport._portable.call import Call
from onnxport._portable.layout import expand
from onnxport._runtime.ort import OrtError, Session
from onnxport.graph._builder import Builder
from onnxport.graph._values import InvalidNode, Unsupported, Value, type_proto

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial")
_MOST_GROWTH = 1 << 20
"""How many more elements than its inputs a folded result may have."""
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda left, right: int(left / right),  # ONNX rounds toward zero
}


class Folder:
    """Follows the result of Shape as an array of sizes, axis names, and None for sizes computed from those."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._sizes: dict[Value, Array] = {}

    def fold(self, call: Call) -> list[Value] | None:
        """The node's outputs, if it computes constants or sizes, or shapes a tensor by such sizes."""
        if call.op_type == "Constant":
            return [self._b.const(call.get("value"))]
        if call.op_type == "Identity":
            return [call.x]
        with suppress(Unsupported, InvalidNode, OrtError, IndexError, ValueError, ZeroDivisionError):
            if all(value.is_constant for value in call.inputs) and call.op_type not in _RANDOM:
                return self._evaluate(call)
            if call.op_type == "Reshape":
                return [self._reshape(call.x, self._sizes_in(call.inputs[1]))]
            if call.op_type == "Expand":
                return [expand(self._b, call.x, self._sizes_in(call.inputs[1]).tolist())]
            if call.op_type == "ConstantOfShape":
                fill = self._b.const(call.get("value", np.zeros(1, np.float32)).reshape(()))
                return [expand(self._b, fill, self._sizes_in(call.x).tolist())]
            return self._follow_sizes(call)
        return None

    def _evaluate(self, call: Call) -> list[Value]:
        results = call.copy(self._b)
        given = sum(value.array.size for value in call.inputs)
        if sum(math.prod(result.sizes()) for result in results) > given + _MOST_GROWTH:
            return results
        node = results[0]._producer
        assert node is not None
        inputs = {f"in{index}": value for index, value in enumerate(call.operands) if value is not None}
        outputs = {f"out{index}": value for index, value in enumerate(results)}
        proto = onnx.NodeProto(op_type=call.op_type, input=inputs, output=outputs, attribute=node.attributes)
        graph = onnx.helper.make_graph([proto], "constant", _infos(inputs), _infos(outputs))
        model = onnx.helper.make_model(graph, ir_version=4, opset_imports=[onnx.helper.make_opsetid("", self._b.opset)])
        feed = {name: np.asarray(value.array, order="C") for name, value in inputs.items()}
        arrays = Session(model.SerializeToString(), optimise=False).run(feed)
        return [self._b.const(array) for array in arrays.values()]

    def _sizes_in(self, value: Value) -> Array:
        if value in self._sizes:
            return self._sizes[value]
        if value.dtype != np.int64 or value.rank > 1:
            raise Unsupported("not sizes")
        return value.array.astype(object)

    def _follow_sizes(self, call: Call) -> list[Value]:
        if call.op_type == "Shape":
            sizes = np.array(call.x.shape, object)
        else:
            sizes = np.asarray(_moved(call, [self._sizes_in(value) for value in call.inputs]), object)
        if all(isinstance(size, int) for size in sizes.flat):
            return [self._b.const(sizes, np.int64)]
        results = call.copy(self._b)
        self._sizes[results[0]] = sizes
        return results

    def _reshape(self, x: Value, target: Array) -> Value:
        dims: list[Dim] = [x.shape[axis] if dim == 0 else dim or -1 for axis, dim in enumerate(target.tolist())]
        return self._b.reshape(x, dims)


def _infos(values: dict[str, Value]) -> list[onnx.ValueInfoProto]:
    return [onnx.helper.make_value_info(name, type_proto(value)) for name, value in values.items()]


def _moved(call: Call, parts: list[Array]) -> object:
    """What a node makes of vectors of sizes."""
    match call.op_type:
        case "Gather":
            return parts[0][parts[1].astype(np.int64)]
        case "Slice":
            return parts[0][call.get("starts")[0] : call.get("ends")[0]]
        case "Concat":
            return np.concatenate(parts)
        case "Unsqueeze" if parts[0].ndim == 0 and len(call.get("axes")) == 1:
            return parts[0].reshape(1)
        case "Squeeze":
            return parts[0].squeeze()
        case "Cast" if call.get("to") == onnx.TensorProto.INT64:
            return parts[0]
        case op_type if op_type in _ARITHMETIC:

            def combine(left: Dim | None, right: Dim | None) -> int | None:
                return _ARITHMETIC[op_type](left, right) if isinstance(left, int) and isinstance(right, int) else None

            return np.frompyfunc(combine, 2, 1)(*parts)
    raise Unsupported("not an operator on sizes")
