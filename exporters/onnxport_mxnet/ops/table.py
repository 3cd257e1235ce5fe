"""The table of converters, and the conventions that many of MXNet's operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport.graph import DTYPES, Builder, Dim, InvalidNode, Op, Registry, Unsupported, Value
from onnxport_mxnet.nodes import Body
from onnxport_mxnet.noise import Noise

ops = Registry(harmless=("num_args", "workspace", "ctx", "forward_stype", "min_calib_range", "max_calib_range"))


@dataclass(frozen=True)
class Context:
    has_open_sizes: bool
    """Whether the graph has a fill with a size of 0, which MXNet works out from the fill's consumers."""
    is_numpy: bool
    convert_body: Callable[[Body, Sequence[Value]], list[Value]]
    """Converts one step of a loop, from the values of its parameters to its results."""
    noise: Noise


def plain_inputs(op: Op, count: int) -> list[Value]:
    """The inputs of an operator that has no settings. MXNet lets such an operator carry any attributes."""
    op.ignore(*op.unread())
    return op.take(count)


def dtype_of(op: Op, default: Any = np.float32, key: str = "dtype") -> np.dtype[Any]:
    name = op.text(key, np.dtype(default).name)
    if name not in DTYPES:
        raise Unsupported(f"the type {name!r:.40}")
    return np.dtype(name)


def per_axis(op: Op, key: str, count: int, default: int) -> list[int]:
    """A setting with one number for each spatial axis. An empty tuple means the default."""
    values = op.integers(key, ()) or [default] * count
    if len(values) != count:
        raise InvalidNode(f"{key} is {values}, and needs {count} values")
    return values


def is_channels_last(op: Op) -> bool:
    return op.choice("layout", ("NCHW", "NCW", "NCDHW", "NHWC", "NWC", "NDHWC")).endswith("C")


def require_rank(x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise InvalidNode(f"its input {x} needs {' or '.join(map(str, ranks))} axes")


def numpy_names(*stems: str) -> list[str]:
    """The operators that MXNet 1 calls `_np_sum` and so on are `_npi_sum` in MXNet 2."""
    return [f"{prefix}{stem}" for stem in stems for prefix in ("_np_", "_npi_")]


def stem_of(op: Op) -> str:
    """The name of a NumPy operator without its prefix."""
    return op.type.split("_", 2)[-1]


def at_least_1d(b: Builder, x: Value) -> Value:
    """Outside NumPy mode MXNet has no scalars: a result with no axes has the shape (1,)."""
    return x if x.rank else b.unsqueeze(x, [0])


def require_same_shapes(op: Op, values: Sequence[Value], skip: int | None = None) -> list[Dim]:
    """The shape that `values` share, but for the axis `skip`. An open size is held as 1, and fits any other."""
    if len({value.rank for value in values}) != 1:
        raise InvalidNode(f"its inputs {' and '.join(map(str, values[:4]))} differ in their number of axes")
    is_open = op.context(Context).has_open_sizes
    shape = []
    for axis, sizes in enumerate(zip(*(value.shape for value in values), strict=True)):
        settled = [size for size in sizes if size != 1 or not is_open] or [1]
        fixed = {size for size in settled if isinstance(size, int)}
        if len(fixed) > 1 and axis != skip:
            raise InvalidNode(f"its inputs {' and '.join(map(str, values[:4]))} differ at axis {axis}")
        shape.append(fixed.pop() if fixed else settled[0])
    return shape


def stretched(b: Builder, op: Op, values: Sequence[Value], skip: int | None = None) -> list[Value]:
    """`values` with their open sizes settled, for an ONNX operator that does not broadcast."""
    shape = require_same_shapes(op, values, skip)
    if not op.context(Context).has_open_sizes:
        return list(values)
    return [
        b.expand(value, [shape[axis] if size == 1 and axis != skip else size for axis, size in enumerate(value.shape)])
        for value in values
    ]
