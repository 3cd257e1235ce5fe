"""What an input holds, and valid values for it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from onnxport._base.specs import Array, TensorSpec

Shapes = Mapping[str, tuple[int, ...]]
_USUAL_IMAGE = (64, 64)
_FRAME = 16
MOVES = ("Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Slice", "Expand")


@dataclass(frozen=True)
class Role:
    """What an input holds, so that verification can make valid values for it.

    - `image`: pixels, in any usual range.
    - `index`: whole numbers from 0 to below `limit`.
    - `one_hot`: a single 1 along the last axis.
    - `boxes`: corners within `limit` pixels, or else within the image. A fifth number in front is the image's index.
    - `image_info`: the image's height, width and scale.
    - `lengths`: how many steps of each sequence are valid, up to `limit` or to the size of `axis` in the input `of`.
    - `segments`: lengths that add up to the number of rows of the input `of`.
    - `mask`: ones for valid steps and zeros for padding, along the last axis.
    - `padded`: any numbers, but some steps along axis 1 hold only `padding`. An `index` input may have that too.
    - `markers`: zeros where a sequence starts, as it does at the first step. The steps are the first axis, unless
      `limit` gives their number.

    `of` names the ONNX input that this one describes. By default it is the nearest suitable one before it.
    """

    kind: Literal[
        "image", "index", "one_hot", "boxes", "image_info", "lengths", "segments", "mask", "markers", "padded"
    ]
    limit: float | None = None
    of: str | None = None
    axis: int = 1
    padding: float | None = None


def guess_roles(graph: onnx.GraphProto, specs: Sequence[TensorSpec]) -> dict[str, Role]:
    """What the graph, and the inputs' names and shapes, say of their roles."""
    rows = _table_sizes(graph)
    frames = {name for node in graph.node if node.op_type == "STFT" for name in node.input[1::2]}
    roles = {}
    for spec in specs:
        name, shape, is_float = str(spec.name), spec.shape or (), "float" in str(spec.dtype)
        if len(shape) == 4 and {shape[1], shape[3]} & {1, 3} and (is_float or spec.dtype == "uint8"):
            roles[name] = Role("image")
        elif len(shape) == 2 and (spec.dtype == "bool" or "mask" in name.lower()):
            roles[name] = Role("mask")
        elif not is_float and len(shape) == 1 and re.search(r"length|(^|_)lens?($|_)", name.lower()):
            roles[name] = Role("lengths")
        elif name in frames:  # a step of 0 would end the process, since ONNX Runtime divides by it
            roles[name] = Role("lengths", _FRAME)
        elif name in rows:
            roles[name] = Role("index", rows[name])
    return roles


def _table_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that picks rows of stored tables, the number of rows of the smallest."""
    tables = {tensor.name: tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) > 1}
    source = {info.name: info.name for info in graph.input}
    found: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in MOVES and node.input[0] in source:
            source[node.output[0]] = source[node.input[0]]
        picks_rows = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        if picks_rows and node.input[0] in tables and node.input[1] in source:
            name, count = source[node.input[1]], tables[node.input[0]]
            found[name] = min(count, found.get(name, count))
    return found


def valid_values(name: str, role: Role, shapes: Shapes, rng: np.random.Generator) -> Array | None:
    """Values for the input `name`, given the shapes of all inputs. None means that any numbers will do."""
    shape = shapes[name]
    if role.padding is not None and len(shape) > 1:
        values = (
            rng.integers(0, max(1, int(role.limit or 2)), shape) if role.kind == "index" else rng.normal(size=shape)
        )
        return np.where(_padding_mask("steps", shape[:2], rng).T, values.T, role.padding).T
    if role.kind == "index":
        return np.asarray(rng.integers(0, max(1, int(role.limit or 2)), shape))
    if role.kind == "mask" and shape:
        return _padding_mask(name, shape, rng)
    if role.kind == "markers":
        markers = rng.random(shape) < 0.75
        markers.reshape(int(role.limit or shape[0]), -1)[0] = False
        return markers
    if role.kind == "one_hot" and shape:
        return np.asarray(rng.integers(0, shape[-1], (*shape[:-1], 1)) == np.arange(shape[-1]))
    if role.kind == "boxes" and shape[-1:] in ((4,), (5,)):
        extent = role.limit or _image_size(name, role, shapes)[::-1]
        corners = np.sort(rng.uniform(0, extent, (*shape[:-1], 2, 2)), axis=-2).reshape(*shape[:-1], 4)
        return np.concatenate([np.zeros((*shape[:-1], shape[-1] - 4)), corners], axis=-1)
    if role.kind == "image_info" and shape and 2 <= shape[-1] <= 6:
        return np.broadcast_to([*_image_size(name, role, shapes), 1, 1, 1, 1][: shape[-1]], shape)
    if role.kind == "segments" and len(shape) == 1:
        rows = (_described(name, role, shapes, 1) or (0,))[0]
        return rng.multinomial(rows, np.full(shape, 1 / math.prod(shape)))
    if role.kind == "lengths":
        described = _described(name, role, shapes, role.axis + 1)
        longest = int(role.limit) if role.limit else described[role.axis] if described else 1
        lengths = np.asarray(rng.integers(1, longest + 1, shape))
        lengths.flat[:1] = longest
        return lengths
    return None


def _padding_mask(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rows padded on the right and on the left by turns.

    A name seldom tells whether ones mark the valid steps, so each row has both values, and is never all hidden.
    """
    steps, ones_are_valid = shape[-1], "pad" not in name.lower()
    valid = rng.integers(max(1, steps // 2), max(2, steps), (*shape[:-1], 1))
    mask = np.arange(steps) < valid
    rows = mask.reshape(-1, steps)
    start = int(rng.integers(2)) if len(rows) == 1 else 1
    rows[start::2] = rows[start::2, ::-1].copy()
    if "attention" in name and len(rows) > 2:
        rows[2] = True
    return np.asarray(mask if ones_are_valid else ~mask)


def _described(name: str, role: Role, shapes: Shapes, least_rank: int) -> tuple[int, ...] | None:
    if role.of in shapes:
        return shapes[str(role.of)]
    names = list(shapes)
    position = names.index(name)
    nearest_first = [*reversed(names[:position]), *names[position + 1 :]]
    return next((shapes[other] for other in nearest_first if len(shapes[other]) >= least_rank), None)


def _image_size(name: str, role: Role, shapes: Shapes) -> tuple[int, ...]:
    return (_described(name, role, shapes, 4) or _USUAL_IMAGE)[-2:]
