"""NumPy mode's products of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value
from onnxport_mxnet.ops.shaping import product
from onnxport_mxnet.ops.table import numpy_names, ops, plain_inputs


def _contract(b: Builder, x: Value, y: Value, ours: Sequence[int], theirs: Sequence[int]) -> Value:
    """Sum over these axes of the two. The result has the other axes of `x`, and then those of `y`."""
    if len(ours) != len(theirs):
        raise InvalidNode(f"it sums over {len(ours)} axes of {x} and {len(theirs)} of {y}")
    summed = [[value.axis(axis) for axis in axes] for value, axes in ((x, ours), (y, theirs))]
    left, right = ([axis for axis in range(v.rank) if axis not in gone] for v, gone in zip((x, y), summed, strict=True))
    x, y = b.transpose(x, left + summed[0]), b.transpose(y, summed[1] + right)
    rows, columns, count = x.shape[: len(left)], y.shape[len(ours) :], product(b, x.shape[len(left) :])
    shape: list[Dim] = [*rows, *columns]
    x, y = b.reshape(x, [*rows, count]), b.reshape(y, [product(b, y.shape[: len(ours)]), product(b, columns)])
    return b.reshape(b.op("MatMul", x, y), shape)


@ops.register("_npi_matmul")
def matmul(b: Builder, op: Op) -> Value:
    return b.op("MatMul", *plain_inputs(op, 2))


@ops.register(*numpy_names("dot"))
def dot(b: Builder, op: Op) -> Value:
    x, y = plain_inputs(op, 2)
    return _contract(b, x, y, [-1], [-min(y.rank, 2)]) if x.rank and y.rank else b.mul(x, y)


@ops.register("_npi_tensordot", "_npi_tensordot_int_axes")
def tensordot(b: Builder, op: Op) -> Value:
    if op.type == "_npi_tensordot":
        ours, theirs = op.integers("a_axes_summed"), op.integers("b_axes_summed")
        return _contract(b, op.take(2)[0], op.inputs[1], ours, theirs)
    count, (x, y) = op.integer("axes"), op.take(2)
    if not 0 <= count <= min(x.rank, y.rank):
        raise InvalidNode(f"it cannot sum over {count} axes of {x} and {y}")
    return _contract(b, x, y, range(-count, 0), range(count))


@ops.register("_npi_einsum")
def einsum(b: Builder, op: Op) -> Value:
    """At opset 12 or newer."""
    op.ignore("optimize")
    equation = op.text("subscripts").replace(" ", "")
    b.require_opset(12, "einsum")
    return b.op("Einsum", *op.inputs, equation=equation, shape=_einsum_shape(equation, op.inputs))


def _einsum_shape(equation: str, inputs: Sequence[Value]) -> list[Dim]:
    """Before opset 17, ONNX's own inference gives only the rank."""
    given, arrow, result = equation.partition("->")
    terms = given.split(",")
    sizes: dict[str, Dim] = {}
    if len(terms) != len(inputs):
        raise InvalidNode(f"{equation!r:.60} does not fit its {len(inputs)} inputs")
    for term, x in zip(terms, inputs, strict=True):
        before, dots, after = term.partition("...")
        spare = x.rank - len(before + after)
        if spare < 0 or (spare and not dots):
            raise InvalidNode(f"{term!r:.60} does not fit {x}")
        for label, size in zip([*before, *map(str, range(-spare, 0)), *after], x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    if not arrow:
        result = "..." + "".join(sorted(label for label in sizes if label.isalpha() and given.count(label) == 1))
    before, dots, after = result.partition("...")
    spread = sorted((label for label in sizes if dots and label[0] == "-"), key=int)
    if not sizes.keys() >= {*before, *after}:
        raise InvalidNode(f"the result of {equation!r:.60} has an axis that no input has")
    return [sizes[label] for label in [*before, *spread, *after]]
