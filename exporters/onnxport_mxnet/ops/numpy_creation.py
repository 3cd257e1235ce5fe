"""NumPy mode's operators that make a tensor, where they differ from the older ones."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, InvalidNode, Op, Value, require_size
from onnxport_mxnet.ops.table import dtype_of, ops


@ops.register("_npi_full_like")
def full_like(b: Builder, op: Op) -> Value:
    value, (x,) = op.number("fill_value"), op.take(1)
    dtype = dtype_of(op, x.dtype)
    return b.full(x.shape, b.const(value, dtype).array.item(), dtype)


@ops.register("_npi_eye", "_eye", "_npi_identity")
def eye(b: Builder, op: Op) -> Value:
    sizes = op.integers("shape") if op.type == "_npi_identity" else [op.integer("N"), op.integer("M", 0)]
    if len(sizes) != 2:
        raise InvalidNode(f"it cannot have the shape {sizes}")
    rows, columns = sizes[0], sizes[1] or sizes[0]
    require_size([rows, columns], "an identity matrix")
    return b.const(np.eye(rows, columns, op.integer("k", 0)), dtype_of(op))


@ops.register("_linspace")
def evenly_spaced(b: Builder, op: Op) -> Value:
    count = require_size([op.integer("num")], "a range")
    return b.const(np.linspace(op.number("start"), op.number("stop"), count, op.flag("endpoint", True)), dtype_of(op))
