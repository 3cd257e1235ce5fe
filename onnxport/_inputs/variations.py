"""Moving made-up values to where a model does something else: other scales, its own thresholds, negative indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnxport._base.specs import Array, Arrays, TensorSpec, concrete
from onnxport._formats.onnx_file import computed_from
from onnxport._inputs.roles import MOVES, Role
from onnxport._inputs.values import photo_like

_COMPARING = ("Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min")
_UNDO = {"Add": np.subtract, "Sub": np.add, "Mul": np.divide, "Div": np.multiply}
_SIZES = {
    **dict.fromkeys(("Range", "ConstantOfShape"), slice(None)),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot"), slice(1, 2)),
    "Resize": slice(2, None),
    "Loop": slice(2),
}
"""The operands that say how large a result is, or how often to repeat."""
_LARGEST_THRESHOLD = 1e6
_MOST_BYTES = 1 << 17
_MOST_SPECIAL_RUNS = 8
_NUMBERS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


@dataclass(frozen=True)
class Variation:
    label: str
    changes: Mapping[str, Callable[[Array], Array]]
    """For some of the inputs, what makes their new values from normal ones."""
    is_extreme: bool = False

    def of(self, feed: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            return feed | {n: np.asarray(f(feed[n]), feed[n].dtype, order="C") for n, f in self.changes.items()}


def usual_variations(
    graph: onnx.GraphProto,
    specs: Sequence[TensorSpec],
    sizes: Mapping[str, int],
    roles: Mapping[str, Role],
    may_be_negative: Collection[str],
) -> Iterator[Variation]:
    """`may_be_negative` names the indices that the source might count from the end of their table."""
    rng, stored = np.random.default_rng(0), _small_constants(graph)
    floats = {str(spec.name): spec for spec in specs if "float" in str(spec.dtype) and spec.name not in roles}
    if _values_decide_the_work(graph, specs):
        return
    full = [name for name, spec in floats.items() if spec.dtype != "float16"]  # float16 would overflow
    if full := [name for name in full if not _is_recurrent_state(name, graph)]:
        has_lrn = any(node.op_type == "LRN" for node in graph.node)  # ONNX Runtime's loses every digit at 1e5
        yield from (_scaled(full, scale, 0) for scale in (1e-3, 1e3, 1e5)[: 2 if has_lrn else 3])
    if floats:
        yield Variation("multiples of a half", dict.fromkeys(floats, lambda array: np.round(4 * array) / 2))
    if steps := {name: found for name in floats if (found := _first_steps(name, graph, stored))}:
        yield Variation("values in the model's own range", {n: partial(_undone, found) for n, found in steps.items()})
    limits = [x for x in _compared(graph.node, stored, "f") if 0 < abs(x) < _LARGEST_THRESHOLD]
    if floats and limits:
        yield Variation("values at the model's thresholds", dict.fromkeys(floats, partial(_near, limits, rng)))
    if gaps := [name for name in floats if any(node.op_type in ("IsNaN", "Imputer") for node in _readers(name, graph))]:
        yield Variation("missing values", dict.fromkeys(gaps, partial(_among, [np.nan], rng)))
    for spec in (spec for spec in specs if str(spec.dtype).startswith("int")):
        name, role = str(spec.name), roles.get(str(spec.name))
        special = [x + step for step in (0, -1, 1) for x in _compared(_readers(name, graph), stored, "i")]
        rows = int(role.limit or 2) if role else 2
        if role:  # the first and last rows of a table are those of padding and other special tokens
            special = [x for x in (*special, 0, 1, 2, rows - 1) if 0 <= x < rows and role.kind == "index"]
        special = [x for x in dict.fromkeys(special) if abs(x) <= np.iinfo(str(spec.dtype)).max]
        places = (math.prod(concrete(spec, sizes)) + 1) // 2 or 1  # a lone number, such as a mode, needs a run for each
        for start in range(0, len(special), places)[:_MOST_SPECIAL_RUNS]:
            yield Variation("special whole numbers", {name: partial(_among, special[start : start + places], rng)})
        if not role or name in may_be_negative:
            yield Variation("negative indices", {name: partial(_from_the_end, rows, rng)})


def photo_variations(specs: Sequence[TensorSpec], roles: Mapping[str, Role]) -> Iterator[Variation]:
    """Many networks take their photos scaled to this range, and noise excites them far less."""
    rng, images = np.random.default_rng(0), {name for name, role in roles.items() if role.kind == "image"}
    if names := [str(spec.name) for spec in specs if spec.name in images and "float" in str(spec.dtype)]:
        changes = dict.fromkeys(names, lambda array: photo_like(array.shape, rng) / 127.5 - 1)
        yield Variation("pixels from -1 to 1", changes)


def further_variations(
    graph: onnx.GraphProto, specs: Sequence[TensorSpec], roles: Mapping[str, Role]
) -> Iterator[Variation]:
    """For a model whose results were constant or saturated on everything else."""
    free = (spec for spec in specs if (role := roles.get(str(spec.name))) is None or role.kind == "image")
    if floats := [str(spec.name) for spec in free if "float" in str(spec.dtype)]:
        ranges = ((0.1, 0), (0.01, 0), (100, 0), (3, 10), (30, 100), (100, 1000), (3, -10))
        yield from (_scaled(floats, *pair) for pair in ranges[: 2 if _values_decide_the_work(graph, specs) else None])


def _values_decide_the_work(graph: onnx.GraphProto, specs: Sequence[TensorSpec]) -> bool:
    """Whether a size or a number of steps comes from the inputs' values. Large ones could then exhaust the memory."""
    names = [str(spec.name) for spec in specs]
    varying = {*names, *computed_from(names, graph, ["Shape", "Size"])}
    return any(
        not varying.isdisjoint(node.input[_SIZES[node.op_type]]) for node in graph.node if node.op_type in _SIZES
    )


def _is_recurrent_state(name: str, graph: onnx.GraphProto) -> bool:
    """A gate multiplies it, so a huge one would show only how ONNX Runtime approximates the sigmoid."""
    return any(node.op_type in ("GRU", "LSTM") for node in _readers(name, graph, slice(5, 7)))


def _scaled(names: Sequence[str], scale: float, centre: float) -> Variation:
    label = f"values around {centre:g}" if centre else f"values of about {scale:g}"
    return Variation(label, dict.fromkeys(names, lambda array: array * scale + centre), is_extreme=True)


def _small_constants(graph: onnx.GraphProto) -> Arrays:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    constants = {node.output[0]: node.attribute[0] for node in graph.node if node.op_type == "Constant"}
    tensors |= {name: value.t for name, value in constants.items()}
    small = {name: t for name, t in tensors.items() if t.ByteSize() < _MOST_BYTES and t.data_location != t.EXTERNAL}
    arrays = {name: numpy_helper.to_array(tensor) for name, tensor in small.items() if tensor.data_type in _NUMBERS}
    plain = {name: value for name, value in constants.items() if value.name.startswith(("value_int", "value_float"))}
    return arrays | {name: np.array(onnx.helper.get_attribute_value(value)) for name, value in plain.items()}


def _readers(name: str, graph: onnx.GraphProto, operands: slice = slice(None)) -> Iterator[onnx.NodeProto]:
    """The nodes that read an input's values as they are, as one of these operands."""
    names = {name}
    for node in (node for node in graph.node if not names.isdisjoint(node.input)):
        names.update(node.output if node.op_type in MOVES else ())
        if not names.isdisjoint(node.input[operands]):
            yield node


def _compared(nodes: Iterable[onnx.NodeProto], stored: Arrays, kind: str) -> Iterator[Any]:
    """The single numbers that these nodes compare with: floats or integers, as `kind` says."""
    for node in nodes:
        operands = (stored[name] for name in node.input if name in stored and node.op_type in _COMPARING)
        yield from (array.item() for array in operands if array.size == 1 and array.dtype.kind == kind)
        yield from (key for a in node.attribute if (a.name, kind) == ("keys_int64s", "i") for key in a.ints)


def _first_steps(name: str, graph: onnx.GraphProto, stored: Arrays) -> list[tuple[str, Array]]:
    """The shifts and scalings that a model begins with, as one that standardises its features does."""
    steps = []
    for node in graph.node:
        if name not in node.input[: 2 if node.op_type in ("Add", "Mul") else 1]:
            continue
        others = [stored[other] for other in node.input if other in stored]
        if node.op_type in _UNDO and others:
            steps.append((node.op_type, others[0]))
        elif node.op_type == "Scaler":
            given = {attribute.name: np.array(attribute.floats) for attribute in node.attribute}
            steps += [(op, given[key]) for op, key in (("Sub", "offset"), ("Mul", "scale")) if key in given]
        elif node.op_type == "BatchNormalization" and len(others) == 4:
            steps += [("Sub", others[2]), ("Div", np.sqrt(np.abs(others[3])))]
        elif node.op_type not in ("Cast", "Identity"):
            continue
        name = node.output[0]
    return steps


def _undone(steps: Sequence[tuple[str, Array]], array: Array) -> Array:
    """The input that those steps turn into `array`. A constant that does not fit its shape is passed over."""
    for operator, constant in reversed(steps):
        sizes = zip(constant.shape[::-1], array.shape[::-1], strict=False)
        if constant.ndim <= array.ndim and all(size in (1, own) for size, own in sizes):
            array = np.where(np.isfinite(undone := _UNDO[operator](array, constant)), undone, array)
    return array


def _near(limits: Sequence[float], rng: np.random.Generator, array: Array) -> Array:
    """Values on both sides of each threshold. One that a float holds exactly, such as 100 or 0.5, is also hit."""
    chosen = rng.choice(np.unique(limits), array.shape)
    is_hit = (rng.random(array.shape) < 0.3) & (chosen * 16 == np.round(chosen * 16))
    return np.where(is_hit, chosen, np.abs(chosen) * 1.5 * array)


def _among(values: Sequence[float], rng: np.random.Generator, array: Array) -> Array:
    """Half of the places get one of these values, in turn."""
    chosen = np.resize(rng.permutation(np.unique(values)), (array.size + 1) // 2)
    mixed = array.copy()
    mixed.flat[rng.permutation(array.size)[: chosen.size]] = chosen
    return mixed


def _from_the_end(rows: int, rng: np.random.Generator, array: Array) -> Array:
    return np.asarray(array - rows * (rng.random(array.shape) < 0.5))
