"""Builder layer: element-wise maths, reductions and matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnxport._base.dims import Dim
from onnxport._base.limits import require_size
from onnxport.graph._sizes import Sizes
from onnxport.graph._values import InvalidNode, Value, WrongSize, require_choice

Term = Value | float
"""A plain number takes the type of the value beside it."""
Reduction = Literal["Sum", "Mean", "Max", "Min", "Prod", "LogSumExp", "L1", "L2", "SumSquare"]
Relation = Literal["==", "!=", "<", "<=", ">", ">="]
Softmax = Literal["Softmax", "LogSoftmax", "Hardmax"]

_FOLDS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


class Arithmetic(Sizes):
    def _terms(self, x: Term, y: Term) -> tuple[Value, Value]:
        dtype = x.dtype if isinstance(x, Value) else y.dtype if isinstance(y, Value) else np.float32
        return x if isinstance(x, Value) else self.const(x, dtype), y if isinstance(y, Value) else self.const(y, dtype)

    def _binary(self, op_type: str, x: Term, y: Term) -> Value:
        if isinstance(x, Value) and not isinstance(y, Value) and y == _NEUTRAL[op_type]:
            return x
        left, right = self._terms(x, y)
        result = self.op(op_type, left, right)
        if left.is_constant and right.is_constant and op_type in _FOLDS and left.dtype.kind == "f":
            require_size(result.sizes(), "a computed constant")
            with np.errstate(all="ignore"):
                return self.folded(left, _FOLDS[op_type](left.array, right.array))
        return result

    def add(self, x: Term, y: Term) -> Value:
        return self._binary("Add", x, y)

    def sub(self, x: Term, y: Term) -> Value:
        return self._binary("Sub", x, y)

    def mul(self, x: Term, y: Term) -> Value:
        return self._binary("Mul", x, y)

    def div(self, x: Term, y: Term) -> Value:
        return self._binary("Div", x, y)

    def pow(self, x: Term, y: Term) -> Value:
        return self._binary("Pow", x, y)

    def maximum(self, x: Term, y: Term) -> Value:
        return self.op("Max", *self._terms(x, y))

    def minimum(self, x: Term, y: Term) -> Value:
        return self.op("Min", *self._terms(x, y))

    def compare(self, x: Term, relation: Relation, y: Term) -> Value:
        """A boolean tensor. Before opset 11 floats have no Equal, and NaN counts as equal to everything."""
        require_choice(relation, Relation)
        left, right = self._terms(x, y)
        if relation == "!=":
            return self.op("Not", self.compare(left, "==", right))
        if relation == "==":
            if self.opset < 11 and left.dtype not in (np.bool_, np.int32, np.int64):
                return self.op("Not", self.op("Or", self.op("Less", left, right), self.op("Greater", left, right)))
            return self.op("Equal", left, right)
        if relation in ("<", ">"):
            return self.op("Less" if relation == "<" else "Greater", left, right)
        if self.opset < 16:  # until then the operators below are missing, or have no shape inference
            strictly = self.op("Less" if relation == "<=" else "Greater", left, right)
            return self.op("Or", strictly, self.compare(left, "==", right))
        return self.op("LessOrEqual" if relation == "<=" else "GreaterOrEqual", left, right)

    def where(self, condition: Value, x: Term, y: Term) -> Value:
        """Any non-zero condition is true."""
        return self.op("Where", self.cast(condition, np.bool_), *self._terms(x, y))

    def clip(self, x: Value, low: float | None, high: float | None) -> Value:
        if self.opset < 11:
            return self.op("Clip", x, min=low, max=high)
        return self.op("Clip", x, *(None if bound is None else self.const(bound, x.dtype) for bound in (low, high)))

    def reduce(self, kind: Reduction, x: Value, axes: Sequence[int], *, keep: bool = True) -> Value:
        """With no axes, nothing is reduced."""
        along = sorted({x.axis(axis) for axis in axes})
        if not along:
            return self.reduce(kind, self.unsqueeze(x, [0]), [0], keep=False) if kind[0] == "L" or "Sq" in kind else x
        if self.opset < (13 if kind == "Sum" else 18):
            return self.op(f"Reduce{kind}", x, axes=along, keepdims=keep)
        return self.op(f"Reduce{kind}", x, self.ints(along), keepdims=keep)

    def arg(self, kind: Literal["Max", "Min"], x: Value, axis: int, *, keep: bool = True) -> Value:
        """The int64 index of the first extreme."""
        return self.op(f"Arg{kind}", x, axis=x.axis(axis), keepdims=keep)

    def top_k(self, x: Value, k: Dim, axis: int) -> list[Value]:
        """The largest values in order, and their int64 indices."""
        if isinstance(k, str):
            self.require_opset(10, "sorting a dynamic axis")
            shape = [k if index == x.axis(axis) else dim for index, dim in enumerate(x.shape)]
            return self.multi("TopK", 2, x, self.shape_tensor([k]), axis=x.axis(axis), shapes=[shape, shape])
        if self.opset < 10:
            return self.multi("TopK", 2, x, k=k, axis=x.axis(axis))
        return self.multi("TopK", 2, x, self.ints([k]), axis=x.axis(axis))

    def softmax(self, x: Value, axis: int, kind: Softmax = "Softmax") -> Value:
        """Along one axis."""
        axis, last = x.axis(axis), x.rank - 1
        if self.opset >= 13 or all(dim == 1 for dim in x.shape[axis + 1 :]):
            return self.op(kind, x, axis=axis)
        return self.move_axis(self.op(kind, self.move_axis(x, axis, last), axis=last), last, axis)

    def softmax_from(self, x: Value, axis: int, kind: Softmax = "Softmax") -> Value:
        """Over `axis` and all later axes together."""
        axis = x.axis(axis)
        wide = [index for index in range(axis, x.rank) if x.shape[index] != 1]
        if self.opset < 13:
            return self.op(kind, x, axis=axis)
        if len(wide) <= 1:
            return self.op(kind, x, axis=wide[0] if wide else axis)
        return self.reshape(self.op(kind, self.flatten(x, axis), axis=1), x.shape)

    def gemm(self, x: Value, weight: Value, bias: Value | None = None, *, transposed: bool = False) -> Value:
        """`x @ weight + bias` for matrices. A `transposed` weight is stored as (out, in)."""
        if x.rank != 2 or weight.rank != 2:
            raise InvalidNode(f"{x} and {weight} are not both matrices")
        inner, outer = reversed(weight.shape) if transposed else weight.shape
        if isinstance(inner, int) and isinstance(x.shape[1], int) and inner != x.shape[1]:
            message = f"the weights expect {inner} values per sample, but the input has {x.shape[1]}"
            raise WrongSize(message, x.shape[1], inner)
        if bias is not None and bias.rank and isinstance(outer, int) and bias.shape[-1] not in (1, outer):
            raise InvalidNode(f"the bias {bias} does not fit {outer} outputs")
        if bias is None and not transposed:
            return self.op("MatMul", x, weight)
        if bias is None and self.opset < 11:
            bias = self.full([outer if isinstance(outer, int) else 1], 0, x.dtype)
        return self.op("Gemm", x, weight, bias, transB=1 if transposed else None)

    def dense(self, x: Value, weight: Value, bias: Value | None, axis: int, *, transposed: bool = False) -> Value:
        """A fully connected layer over `axis` and all later axes. The earlier ones are kept."""
        axis = axis if axis == x.rank else x.axis(axis)
        y = self.gemm(self.flatten(x, axis), weight, bias, transposed=transposed)
        return self.reshape(y, [*x.shape[:axis], y.shape[1]])
