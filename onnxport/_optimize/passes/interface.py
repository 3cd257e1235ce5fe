"""Changing what a model takes and gives: its axes, its outputs and its preprocessing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.problems import UsageError, did_you_mean, listing
from onnxport._base.specs import Array, Dim, TensorSpec, match_inputs, show_shape, spell_input
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import declare_shape, graphs, input_specs
from onnxport._optimize.passes.network import Network, replace_all


@dataclass(frozen=True)
class Batch:
    """An axis that was fixed in the original, and that the result takes at other sizes."""

    size: int
    """Its size in the original."""
    axes: Mapping[str, int]
    """Its position in each input that has it."""


def cut(network: Network, names: Sequence[str]) -> None:
    """Make exactly these tensors the outputs, and drop all that they do not need, inputs included."""
    graph = network.graph
    known = [name for node in graph.node for name in node.output if name]
    for name in names:
        if name not in known:
            advice = did_you_mean(name, known) or f" The last ones are {listing(known[::-1])}."
            raise UsageError("unknown_output", f"--output {name}: no node makes a tensor of that name.{advice}")
    inferred = network.inferred()
    infos = {info.name: info for info in (*inferred.value_info, *inferred.output)}
    replace_all(graph.output, [infos.get(name, onnx.ValueInfoProto(name=name)) for name in names])
    network.tidy()
    used = network.used_names()
    replace_all(graph.input, [info for info in graph.input if info.name in used])


def planned_shapes(network: Network, given: Sequence[TensorSpec]) -> tuple[dict[str, tuple[Dim, ...]], Batch | None]:
    """The shape that `--input` gives each input, and the fixed axis that it changes, if any.

    What is said of a named axis holds for every input that has it.
    """
    specs = {str(spec.name): spec for spec in input_specs(network.model)}
    wishes = match_inputs(given, specs)
    renamed: dict[Dim, Dim] = {}
    changed: dict[tuple[str, int], tuple[int, Dim]] = {}
    for name, wish in wishes.items():
        _require_compatible(wish, specs[name])
        for axis, (old, new) in enumerate(zip(specs[name].shape or (), wish.shape or (), strict=False)):
            if isinstance(old, str):
                renamed.setdefault(old, new)
            elif old != new:
                changed[name, axis] = (old, new)
    axes = dict(changed.keys())
    if len(set(changed.values())) > 1 or len(axes) < len(changed):
        message = "--input changes several fixed axes, but only a batch axis can be freed or resized."
        raise UsageError("bad_input", message, advice="For other sizes, export the source again with --input.")
    shapes = {name: tuple(renamed.get(d, d) for d in spec.shape) for name, spec in specs.items() if spec.shape}
    shapes |= {name: tuple(wish.shape or ()) for name, wish in wishes.items()}
    return shapes, next((Batch(old, axes) for old, _ in changed.values()), None)


def _require_compatible(wish: TensorSpec, spec: TensorSpec) -> None:
    start = f"--input {spell_input(wish)}: the input"
    if spec.dtype is None:
        raise UsageError("bad_input", f"{start} is not a tensor, so it has no shape. Leave it out.")
    if wish.dtype not in (None, spec.dtype):
        advice = "Leave out the type. For uint8 images, use --embed-preprocessing."
        raise UsageError("bad_input", f"{start} is {spec.dtype}, and its type cannot be changed.", advice=advice)
    if spec.shape is not None and len(spec.shape) != len(wish.shape or ()):
        raise UsageError("bad_input", f"{start} is {show_shape(spec.shape)}. Give {len(spec.shape)} sizes.")


def reshape_inputs(network: Network, shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Declare the inputs' shapes, and forget every other declared size, since any of them may now be false."""
    for graph in graphs(network.graph):
        del graph.value_info[:]
        for info in graph.output:
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    for info in network.graph.input:
        if info.name in shapes:
            declare_shape(info, shapes[info.name])


@dataclass(frozen=True)
class Embedding:
    """The part of the preprocessing that follows the crop: from uint8 RGB, channels last, to the original's input."""

    steps: Preprocessing
    channel_axis: int | None
    """Where the original has its channels: -3, -1, or None for a grey image with no such axis."""
    channels: int

    def apply(self, pixels: Array, dtype: str) -> Array:
        """What the added nodes must compute."""
        values = pixels.astype(np.float32)
        values = values[..., ::-1] if self._is_reversed else values
        values = (values * np.float32(self.steps.scale) - self._each(self.steps.mean)) / self._each(self.steps.std)
        values = values if self.channel_axis is None else np.moveaxis(values, -1, self.channel_axis)
        return np.ascontiguousarray(values, dtype)

    def add_to(self, network: Network) -> None:
        (info,), (spec,) = network.graph.input, input_specs(network.model)
        name, shape, first = info.name, list(spec.shape or ()), len(network.graph.node)
        value, trailing = name, list[int]()
        if self.channel_axis == -3:
            rank, trailing = len(shape), [1, 1]
            order = [*range(rank - 3), rank - 1, rank - 3, rank - 2]
            value = network.add_node("Transpose", [value], f"{name}_channels_first", perm=order)
            shape.append(shape.pop(-3))
        if self._is_reversed:
            order_name = network.add_constant(f"{name}_channel_order", np.array([2, 1, 0], np.int64))
            value = network.add_node("Gather", [value, order_name], f"{name}_bgr", axis=len(shape) + self._axis)
        value = network.add_node("Cast", [value], f"{name}_float", to=onnx.TensorProto.FLOAT)
        for op_type, what, numbers, neutral in (
            ("Mul", "scale", [self.steps.scale], 1),
            ("Sub", "mean", self.steps.mean, 0),
            ("Div", "std", self.steps.std, 1),
        ):
            if any(number != neutral for number in numbers):
                operand = network.add_constant(f"{name}_{what}", self._each(numbers).reshape(-1, *trailing))
                value = network.add_node(op_type, [value, operand], f"{name}_after_{what}")
        if spec.dtype != "float32":
            value = network.add_node("Cast", [value], f"{name}_{spec.dtype}", to=info.type.tensor_type.elem_type)
        network.redirect(name, value)
        network.graph.node[first].input[0] = name
        info.type.tensor_type.elem_type = onnx.TensorProto.UINT8
        declare_shape(info, shape)
        network.tidy()

    @property
    def _axis(self) -> int:
        return self.channel_axis or -1

    @property
    def _is_reversed(self) -> bool:
        return self.steps.channels == "BGR" and self.channels == 3

    def _each(self, numbers: Sequence[float]) -> Array:
        values = np.array(numbers, np.float32)
        return values.mean(keepdims=True) if self.channels == 1 else values
