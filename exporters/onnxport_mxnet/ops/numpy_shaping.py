"""NumPy mode's operators that move, join and pad data, where they differ from the older ones."""

from __future__ import annotations

from typing import Literal

from onnxport.graph import Builder, InvalidNode, Op, Value, require_nodes
from onnxport_mxnet.ops.table import numpy_names, ops

_PAD_MODES: tuple[Literal["constant", "edge", "reflect", "symmetric"], ...] = (
    "constant",
    "edge",
    "reflect",
    "symmetric",
)
_COPY = -2


@ops.register(*numpy_names("squeeze"))
def squeeze(b: Builder, op: Op) -> Value:
    """With no `axis`, every size must be fixed."""
    (x,) = op.take(1)
    return b.squeeze(x, op.integers("axis") if op.has("axis") else [i for i, n in enumerate(x.sizes()) if n == 1])


@ops.register(*numpy_names("moveaxis"))
def move_axes(b: Builder, op: Op) -> Value:
    sources, destinations, (x,) = op.integers("source"), op.integers("destination"), op.take(1)
    if len(sources) != len(destinations):
        raise InvalidNode("it needs one destination for each source")
    moves = sorted(zip(map(x.axis, destinations), map(x.axis, sources), strict=True))
    order = [axis for axis in range(x.rank) if axis not in map(x.axis, sources)]
    for destination, source in moves:
        order.insert(destination, source)
    return b.transpose(x, order)


@ops.register("_npi_flip")
def flip(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    return b.slice(x, dict.fromkeys(op.integers("axis", ()) or range(x.rank), slice(None, None, -1)))


@ops.register(*numpy_names("roll"))
def roll(b: Builder, op: Op) -> Value:
    """Along a dynamic axis, at opset 11 or newer."""
    shifts, axes, (x,) = op.integers("shift"), op.integers("axis", [0]), op.take(1)
    if len(shifts) not in (1, len(axes)):
        raise InvalidNode("it needs one shift, or one for each axis")
    y = x if op.has("axis") else b.reshape(x, [-1])
    for axis, shift in zip(axes, shifts * len(axes), strict=False):
        size = y.shape[y.axis(axis)]
        if isinstance(size, str):
            y = b.gather(y, b.op("Mod", b.sub(b.positions(size), shift), b.shape_tensor([size]), shape=[size]), axis)
        elif size and shift % size:
            y = b.concat(b.split(y, [-shift % size, shift % size], axis)[::-1], axis)
    return b.reshape(y, x.shape)


@ops.register("_npi_broadcast_to")
def broadcast_to(b: Builder, op: Op) -> Value:
    """A size of -2 is the input's own."""
    sizes, (x,) = op.integers("shape"), op.take(1)
    return b.expand(x, [x.shape[x.axis(axis)] if n == _COPY else n for axis, n in enumerate(sizes, -len(sizes))])


@ops.register("_npi_vstack", "_npi_column_stack")
def stack(b: Builder, op: Op) -> Value:
    axis = int(op.type == "_npi_column_stack")
    return b.concat([b.unsqueeze(x, {0: [0, 1], 1: [axis]}.get(x.rank, [])) for x in op.inputs], axis)


@ops.register("_npi_pad")
def pad(b: Builder, op: Op) -> Value:
    """`constant`, `edge`, `reflect`, and at fixed sizes `symmetric`."""
    widths, mode, value = op.integers("pad_width"), op.choice("mode", _PAD_MODES), op.number("constant_value", 0)
    op.choice("reflect_type", ("even",))
    (x,) = op.take(1)
    if len(widths) != 2 * x.rank:
        raise InvalidNode(f"pad_width {widths} does not fit {x}")
    return b.pad(x, widths[::2], widths[1::2], mode, value)


@ops.register("_npi_tril")
def lower_triangle(b: Builder, op: Op) -> Value:
    """At dynamic sizes, at opset 11 or newer."""
    diagonal, (x,) = op.integer("k", 0), op.take(1)
    rows, columns = (b.positions(x.shape[x.axis(axis)]) for axis in (-min(max(x.rank, 1), 2), -1))
    return b.where(b.compare(b.unsqueeze(b.add(rows, diagonal), [1]), "<", columns), 0, x)


@ops.register("_npi_diff")
def differences(b: Builder, op: Op) -> Value:
    count, axis, (x,) = op.integer("n", 1), op.integer("axis", -1), op.take(1)
    require_nodes(count)
    for _ in range(count):
        later = b.slice(x, {axis: slice(1, None)})
        x = b.sub(later, b.slice(x, {axis: slice(-1)}, shape=later.shape))
    return x
