"""Made-up inputs that are plausible for their role, and that hold what real inputs hold."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import onnx

from onnxport._base.specs import Array, TensorSpec
from onnxport._inputs.roles import Role

Kind = Literal["normal", "unit", "ties", "large", "centred", "sparse"]
KINDS: dict[Kind, str] = {
    "normal": "normal values",
    "unit": "values from 0 to 1",
    "ties": "whole numbers with ties",
    "large": "large values (0 to 255 for pixels)",
    "centred": "mixed magnitudes (centred for pixels)",
    "sparse": "sparse values",
}
"""Each kind of sample, with its description for reports."""

_MOVES = ("Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Slice", "Expand")
_SAFE_INTEGERS = 2
"""Zero and one suit any table and any mask."""


def guess_roles(graph: onnx.GraphProto, specs: Sequence[TensorSpec]) -> dict[str, Role]:
    """What the graph, and the inputs' names and shapes, say of their roles."""
    rows = _table_sizes(graph)
    roles = {}
    for spec in specs:
        name, shape, is_float = str(spec.name), spec.shape or (), "float" in str(spec.dtype)
        if len(shape) == 4 and {shape[1], shape[3]} & {1, 3} and (is_float or spec.dtype == "uint8"):
            roles[name] = Role("image")
        elif len(shape) == 2 and (spec.dtype == "bool" or "mask" in name.lower()):
            roles[name] = Role("mask")
        elif not is_float and len(shape) == 1 and re.search(r"length|(^|_)lens?($|_)", name.lower()):
            roles[name] = Role("lengths")
        elif name in rows:
            roles[name] = Role("index", rows[name])
    return roles


def _table_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that picks rows of stored tables, the number of rows of the smallest."""
    tables = {tensor.name: tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) > 1}
    source = {info.name: info.name for info in graph.input}
    found: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in _MOVES and node.input[0] in source:
            source[node.output[0]] = source[node.input[0]]
        picks_rows = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        if picks_rows and node.input[0] in tables and node.input[1] in source:
            name, count = source[node.input[1]], tables[node.input[0]]
            found[name] = min(count, found.get(name, count))
    return found


def by_rows(
    shape: tuple[int, ...],
    dtype: np.dtype[np.generic],
    kinds: Sequence[Kind],
    rng: np.random.Generator,
    *,
    is_image: bool,
    plain_integers: bool,
) -> Array:
    """An array whose rows take the kinds in turn, so that one run of a batch tries several."""
    array = np.empty(shape, dtype)
    rows = array.reshape(-1) if not shape else array
    for start, kind in enumerate(kinds[: len(rows)]):
        part = rows[start :: len(kinds)]
        if dtype.kind == "f":
            part[...] = _floats(kind, part.shape, rng, is_image)
        else:
            part[...] = _integers(kind, part.shape, dtype, rng, plain_integers)
    return array


def _floats(kind: Kind, shape: tuple[int, ...], rng: np.random.Generator, is_image: bool) -> Array:
    if kind == "unit":
        return rng.random(shape, np.float32) * 0.95 + 0.05
    if kind == "ties":
        return _with_flat_regions(rng.integers(-2, 4, shape, np.int8), rng)
    if is_image and kind in ("large", "centred"):
        return _photo_like(shape, rng) - np.float32(kind == "centred") * 120
    values = rng.standard_normal(shape, np.float32)
    if kind == "large":
        values *= 10
    elif kind == "centred":
        values *= np.float32(10) ** rng.integers(-3, 1, shape, np.int8).astype(np.float32)
    elif kind == "sparse":
        np.maximum(values, 0, out=values)
    return values


def _with_flat_regions(values: Array, rng: np.random.Generator) -> Array:
    """Each row gets a patch of one value and a patch of zeros, as a photo has its sky and its padding."""
    if values.ndim > 1 and values.shape[-1] >= 8:
        values[..., : values.shape[-1] // 4] = rng.integers(1, 4)
        values[..., -(values.shape[-1] // 4) :] = 0
    return values


def _photo_like(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Whole pixels in coarse patches with fine noise, which excite a trained network more than noise alone."""
    steps = [max(1, size // 8) if size > 4 else 1 for size in shape]
    coarse = rng.uniform(-20, 275, [math.ceil(size / step) for size, step in zip(shape, steps, strict=True)])
    patches = coarse.astype(np.float32)[np.ix_(*(np.arange(n) // step for n, step in zip(shape, steps, strict=True)))]
    return np.asarray(np.clip(np.round(patches + 12 * rng.standard_normal(shape, np.float32)), 0, 255))


def _integers(
    kind: Kind, shape: tuple[int, ...], dtype: np.dtype[np.generic], rng: np.random.Generator, plain: bool
) -> Array:
    if dtype == np.uint8:
        return rng.integers(0, 256, shape, np.uint8)
    if dtype.kind == "b" or plain or kind in ("normal", "unit"):
        return rng.integers(0, _SAFE_INTEGERS, shape)
    if kind == "sparse":
        return rng.integers(1, 10, shape)
    values = rng.integers(1, 8 if kind == "ties" else 100, shape)
    return values if dtype.kind == "u" else values * rng.choice([-1, 1], shape)


def padding_mask(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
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


def resized(feed: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]], window: int = 0) -> dict[str, Array]:
    """Inputs at other sizes: each axis is cut short, or repeats itself. A later `window` takes the next stretch."""
    made = {}
    for name, shape in shapes.items():
        sizes = zip(shape, feed[name].shape, strict=True)
        indices = [(np.arange(new) + window * new) % old for new, old in sizes]
        made[name] = np.asarray(feed[name][np.ix_(*indices)], order="C")
    return made
