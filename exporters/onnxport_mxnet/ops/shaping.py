"""Operators that change a tensor's shape, reorder its axes or repeat it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value
from onnxport_mxnet.ops.table import at_least_1d, numpy_names, ops, plain_inputs, require_rank

_INFER = -1
_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-2: "copy", -3: "skip", -4: "rest", -5: "merge", -6: "split"}


def product(b: Builder, sizes: Sequence[Dim]) -> Dim:
    one: Dim = 1
    return functools.reduce(lambda total, size: b.combine_sizes(total, "Mul", size), sizes, one)


def _follow_codes(b: Builder, old: list[Dim], codes: list[int], meanings: Mapping[int, str]) -> list[Dim]:
    """Each code takes sizes from the front of `old`. A plain size and -1 use one up as well."""
    new: list[Dim] = []
    while codes:
        match meanings.get(code := codes.pop(0)):
            case "copy":
                new.append(old.pop(0))
            case "skip":
                old.pop(0)
            case "rest":
                new, old = new + old, []
            case "merge":
                new.append(product(b, [old.pop(0), old.pop(0)]))
            case "split":
                whole, parts = old.pop(0), [codes.pop(0), codes.pop(0)]
                new += [b.combine_sizes(whole, "Div", max(parts)) if part == _INFER else part for part in parts]
            case _:
                new, old = [*new, code], old[1:]
    return new


def _reshape_by_codes(b: Builder, op: Op, codes: list[int], meanings: Mapping[int, str]) -> Value:
    step = -1 if op.flag("reverse", False) else 1
    (x,) = op.take(1)
    try:
        shape = _follow_codes(b, list(x.shape[::step]), codes[::step], meanings)[::step]
    except IndexError:
        raise InvalidNode(f"the shape {codes} does not fit {x}") from None
    return b.reshape(x, shape)


@ops.register("Reshape", "reshape")
def reshape(b: Builder, op: Op) -> Value:
    """With the codes 0 to -4, `reverse`, and the old `target_shape`."""
    codes, target = op.integers("shape", ()), op.integers("target_shape", ())
    keeps_first = op.flag("keep_highest", False)
    if codes:
        return _reshape_by_codes(b, op, codes, _CODES)
    op.ignore("reverse")
    (x,) = op.take(1)
    if not target:
        raise InvalidNode("it has no shape")
    sizes = [size or _INFER for size in target]
    return b.reshape(x, [*x.shape[:1], *sizes[1:]] if keeps_first else sizes)


@ops.register("_np_reshape", "_npx_reshape")
def numpy_reshape(b: Builder, op: Op) -> Value:
    """`_npx_reshape` has the codes -1 to -6, and `reverse`."""
    if op.text("order", "C") != "C":
        raise InvalidNode("its order must be C")
    return _reshape_by_codes(b, op, op.integers("newshape"), _NUMPY_CODES if op.type == "_npx_reshape" else {})


@ops.register("reshape_like")
def reshape_like(b: Builder, op: Op) -> Value:
    x, like = op.take(2)
    replaced, taken = (
        slice(op.integer(f"{side}_begin", 0), op.integer(f"{side}_end", value.rank))
        for side, value in (("lhs", x), ("rhs", like))
    )
    shape = list(x.shape)
    shape[replaced] = like.shape[taken]
    return b.reshape(x, shape)


@ops.register("Flatten", "flatten")
def flatten(b: Builder, op: Op) -> Value:
    return b.flatten(plain_inputs(op, 1)[0])


@ops.register("expand_dims")
def expand_dims(b: Builder, op: Op) -> Value:
    return b.unsqueeze(op.take(1)[0], [op.integer("axis")])


@ops.register("squeeze")
def squeeze(b: Builder, op: Op) -> Value:
    """With no `axis`, every size must be fixed."""
    (x,) = op.take(1)
    axes = op.integers("axis") if op.has("axis") else [axis for axis, size in enumerate(x.sizes()) if size == 1]
    return at_least_1d(b, b.squeeze(x, axes))


@ops.register("transpose", *numpy_names("transpose"))
def transpose(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    return b.transpose(x, op.integers("axes", ()) or range(x.rank)[::-1])


@ops.register("SwapAxis", "swapaxes")
def swap_axes(b: Builder, op: Op) -> Value:
    (x,) = op.take(1)
    first, second = x.axis(op.integer("dim1", 0)), x.axis(op.integer("dim2", 0))
    return b.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


@ops.register("depth_to_space", "space_to_depth")
def move_blocks(b: Builder, op: Op) -> Value:
    block = op.integer("block_size")
    (x,) = op.take(1)
    require_rank(x, 4)
    to_space = op.type == "depth_to_space"
    divided, divisor = (x.shape[1:2], block * block) if to_space else (x.shape[2:], block)
    if not 0 < block < 2**15 or any(isinstance(size, int) and size % divisor for size in divided):
        raise InvalidNode(f"{x} does not divide into blocks of {block}")
    return b.op("DepthToSpace" if to_space else "SpaceToDepth", x, blocksize=block)


@ops.register("tile")
def tile(b: Builder, op: Op) -> Value:
    repeats = op.integers("reps")
    (x,) = op.take(1)
    x = b.unsqueeze(x, range(len(repeats) - x.rank))
    return b.tile(x, [1] * (x.rank - len(repeats)) + repeats)


@ops.register("repeat")
def repeat(b: Builder, op: Op) -> Value:
    count = op.integer("repeats")
    (x,) = op.take(1)
    x = x if op.has("axis") else b.reshape(x, [-1])
    axis = x.axis(op.integer("axis", 0))
    copies = b.tile(b.unsqueeze(x, [axis + 1]), [count if index == axis + 1 else 1 for index in range(x.rank + 1)])
    return b.reshape(copies, [*x.shape[:axis], product(b, [x.shape[axis], count]), *x.shape[axis + 1 :]])


def _broadcast(b: Builder, x: Value, axes: Sequence[int], sizes: Sequence[Dim]) -> Value:
    if len(axes) != len(sizes):
        raise InvalidNode(f"the sizes {list(sizes)} do not fit the axes {list(axes)} of {x}")
    shape = list(x.shape)
    for axis, size in zip(axes, sizes, strict=True):
        shape[x.axis(axis)] = size or shape[x.axis(axis)]
    return b.expand(x, shape)


@ops.register("broadcast_to")
def broadcast_to(b: Builder, op: Op) -> Value:
    sizes = op.integers("shape")
    (x,) = op.take(1)
    return _broadcast(b, x, range(x.rank), sizes)


@ops.register("broadcast_axis", "broadcast_axes")
def broadcast_axis(b: Builder, op: Op) -> Value:
    return _broadcast(b, op.take(1)[0], op.integers("axis", ()), op.integers("size", ()))


@ops.register("broadcast_like")
def broadcast_like(b: Builder, op: Op) -> Value:
    x, like = op.take(2)
    sizes = [like.shape[like.axis(axis)] for axis in op.integers("rhs_axes", range(like.rank))]
    return _broadcast(b, x, op.integers("lhs_axes", range(x.rank)), sizes)
