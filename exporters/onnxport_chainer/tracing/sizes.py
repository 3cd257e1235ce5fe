"""Numbers that differ between the traces of one model, and how to work them out at run time.

A model reads `x.shape` as plain integers, so a trace has the batch size baked into reshapes and the like. The model is
therefore traced at several sizes. A number that differs is matched with an axis whose size differed in the same way,
or with a simple formula of such sizes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from onnxport.graph import Builder, Dim, Op, Unsupported, Value


@dataclass(frozen=True)
class Varying:
    """One value per trace. A converter that reads it as a plain number is refused."""

    values: tuple[Any, ...]
    axes: tuple[str | None, ...] = field(compare=False)
    """The dynamic axis that each trace changed."""

    def refuse(self) -> NoReturn:
        axis = next(axis for axis, value in zip(self.axes, self.values, strict=True) if value != self.values[0])
        if axis is None:
            raise Unsupported("it uses a value that changes from run to run, such as noise: make that an input")
        raise Unsupported(
            f"it uses a value that is random, or follows the axis {axis!r} in a way that has no conversion:"
            " make it an input, or give the axis a fixed size in --input"
        )

    __int__ = __float__ = __index__ = __bool__ = refuse


Size = int | Varying


def collapse(values: Sequence[Any], axes: tuple[str | None, ...]) -> Any:
    return values[0] if all(value == values[0] for value in values) else Varying(tuple(values), axes)


def combine(function: Callable[..., Any], *items: Any) -> Any:
    """Apply `function` trace by trace. The result is a plain value if it is the same in all."""
    first = next((item for item in items if isinstance(item, Varying)), None)
    if first is None:
        return function(*items)
    columns = [item.values if isinstance(item, Varying) else [item] * len(first.values) for item in items]
    return collapse([function(*row) for row in zip(*columns, strict=True)], first.axes)


class Sizes:
    """The traced shapes of a graph's tensors. It is each node's `extra`."""

    def __init__(self, shapes: Mapping[str, tuple[Size, ...]]) -> None:
        self.shapes = shapes
        self._inputs: dict[Varying, str] = {}
        self._seen: dict[Varying, str] = {}

    def note(self, tensor: str, value: Value, *, is_input: bool = False) -> None:
        """Learn the builder's names for the varying axes of a converted tensor."""
        found = self._axes_of(tensor, value)
        self._seen |= {size: dim for size, dim in found.items() if size not in self._seen}
        if is_input:
            self._inputs = found | self._inputs

    def _axes_of(self, tensor: str, value: Value) -> dict[Varying, str]:
        pairs = zip(self.shapes[tensor], value.shape, strict=True) if value.known else ()
        return {size: dim for size, dim in pairs if isinstance(size, Varying) and isinstance(dim, str)}

    def near(self, op: Op | None) -> dict[Varying, str]:
        """The axes that a formula may use: those of the node's own inputs, then the model's."""
        found: dict[Varying, str] = {}
        for tensor, value in zip(op.node.inputs, op.inputs, strict=True) if op else ():
            found = self._axes_of(tensor, value) | found
        return found | self._inputs

    def dim(self, size: Size, op: Op | None) -> Dim | None:
        """A fixed size, or the name of an axis that has this size."""
        return self.near(op).get(size) or self._seen.get(size) if isinstance(size, Varying) else size

    def vector(self, b: Builder, sizes: Sequence[Size], op: Op | None) -> Value:
        """The sizes as an int64 vector."""
        return b.concat([self._integer(b, size, op) for size in sizes], 0)

    def named(self, b: Builder, size: Size, op: Op | None) -> Dim:
        """As `dim`, for builder methods that take nothing else. A computed size is named by an empty tensor."""
        dim = self.dim(size, op)
        if dim is None:
            shape = b.concat([self._integer(b, size, op), b.ints([0])], 0)
            dim = b.op("ConstantOfShape", shape, shape=[None, 0]).shape[0]
        return dim

    def _integer(self, b: Builder, size: Size, op: Op | None) -> Value:
        dim = self.dim(size, op)
        if dim is not None:
            return b.shape_tensor([dim])
        assert isinstance(size, Varying)
        near = self.near(op)
        for product, dims in itertools.chain(_products(near), _products(self._seen, 1)):
            ratio = combine(Fraction, size, product)
            if isinstance(ratio, Fraction):
                return b.div(b.mul(_multiply(b, dims), ratio.numerator), ratio.denominator)
        for base, dim in near.items():
            for times, more, over in ((1, 0, 1), (2, 0, 1), (-1, 0, 1), (1, 0, 2), (1, 1, 2), (4, 0, 1), (1, 0, 4)):
                offset = combine(lambda n, m, a=times, c=more, d=over: n - (m * a + c) // d, size, base)
                if isinstance(offset, int) and len(set(base.values)) > 2:  # two points fit too many lines
                    return b.add(b.div(b.add(b.mul(b.shape_tensor([dim]), times), more), over), offset)
        return size.refuse()

    def number(self, b: Builder, number: Varying, op: Op | None) -> Value:
        """A float32 scalar that is a multiple of a power of some sizes, as in a mean or a Gram matrix."""
        for product, dims in _products(self.near(op) | self._seen):
            for power in (1, -1, 0.5, -0.5):
                factors = np.array(number.values, float) / np.array(product.values, float) ** power
                if np.allclose(factors, factors[0], rtol=1e-6, atol=0):
                    size = b.squeeze(b.cast(_multiply(b, dims), np.float32), [0])
                    return b.mul(b.pow(size, power), factors[0])
        return number.refuse()

    def scalar(self, b: Builder, number: float | Varying, dtype: np.dtype[Any]) -> Value:
        """A number of an array that was made from sizes."""
        if not isinstance(number, Varying):
            return b.const(number, dtype)
        if all(float(value).is_integer() for value in number.values):
            with suppress(Unsupported):
                return b.cast(b.squeeze(self._integer(b, combine(int, number), None), [0]), dtype)
        return b.cast(self.number(b, number, None), dtype) if dtype.kind == "f" else number.refuse()

    def expand(self, b: Builder, x: Value, sizes: Sequence[Size], op: Op | None) -> Value:
        dims = [self.dim(size, op) for size in sizes]
        known = [dim for dim in dims if dim is not None]
        if len(known) == len(dims):
            return b.expand(x, known)
        return b.op("Expand", x, self.vector(b, sizes, op), shape=dims)


def _products(axes: Mapping[Varying, str], most: int = 3) -> Iterator[tuple[Varying, list[str]]]:
    usable = [size for size in axes if min(size.values) > 0]
    for count in range(1, most + 1):
        for sizes in itertools.combinations(usable if count == 1 else usable[:24], count):
            product = combine(lambda *factors: math.prod(factors), *sizes)
            if isinstance(product, Varying):
                yield product, [axes[size] for size in sizes]


def _multiply(b: Builder, dims: Sequence[str]) -> Value:
    product = b.shape_tensor(dims[:1])
    for dim in dims[1:]:
        product = b.mul(product, b.shape_tensor([dim]))
    return product


def sizes_of(op: Op) -> Sizes:
    return op.context(Sizes)


def input_shape(op: Op, index: int = 0) -> tuple[Size, ...]:
    return sizes_of(op).shapes[op.node.inputs[index]]


def output_shape(op: Op, index: int = 0) -> tuple[Size, ...]:
    return sizes_of(op).shapes[op.node.outputs[index]]


def reshape_to(b: Builder, op: Op, x: Value, shape: Sequence[Size]) -> Value:
    dims = [sizes_of(op).dim(size, op) for size in shape]
    if dims.count(None) <= 1:
        return b.reshape(x, [-1 if dim is None else dim for dim in dims])
    wanted = list(shape)
    wanted[dims.index(None)] = -1
    return b.op("Reshape", x, sizes_of(op).vector(b, wanted, op), shape=dims)


def cut(b: Builder, op: Op, x: Value, axis: int, start: Size, stop: Size) -> Value:
    """A slice whose ends are found at run time."""
    b.require_opset(10, "a slice that follows a dynamic axis")
    ends = [sizes_of(op).vector(b, [end], op) for end in (start, stop)]
    length = combine(lambda low, high: high - low, start, stop)
    shape = [*x.shape[:axis], sizes_of(op).dim(length, op), *x.shape[axis + 1 :]]
    return b.op("Slice", x, *ends, b.ints([axis]), shape=shape)
