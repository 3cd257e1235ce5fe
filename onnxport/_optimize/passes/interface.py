"""Changing what a model takes and gives: its axes, its outputs and its preprocessing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._base.dims import Dim
from onnxport._base.problems import UsageError, did_you_mean, listing
from onnxport._base.specs import Array, TensorSpec, match_inputs, show_shape, spell_input
from onnxport._exporting.renaming import new_names, rename_outputs
from onnxport._formats.metadata import Preprocessing
from onnxport._optimize.passes.network import Network, is_used, names_of
from onnxport._optimize.passes.weights import replace_all


@dataclass(frozen=True)
class Batch:
    """An axis that was fixed in the original, and that the result takes at other sizes."""

    size: int
    """Its size in the original."""
    axes: Mapping[str, int]
    """Its position in each input that has it."""


def cut(network: Network, words: Sequence[str]) -> Network:
    """The network with exactly these tensors as outputs, and without all that they do not need, inputs included."""
    known = [name for node in network.graph for name in names_of(node.outputs)]
    stored = network.graph.initializers  # Constant nodes are among them by now
    names = new_names(words, [*stored, *known])
    for name in names:
        if name in stored and not stored[name].is_graph_output():
            copy = network.new_value(f"{name}_stored")
            copy.const_value = stored[name].const_value
            network.graph.register_initializer(copy)
            network.replace(stored[name], "Identity", [copy])
            network.tidy()
            known.append(name)
        if name not in known and name not in stored:
            advice = did_you_mean(name, known) or f" The last ones are {listing(known[::-1])}."
            raise UsageError("unknown_output", f"--output {name}: no node makes a tensor of that name.{advice}")
    proto, inferred = network.proto(), network.inferred().graph
    infos = {info.name: info for info in (*inferred.value_info, *inferred.output)}
    replace_all(proto.graph.output, [infos.get(name, onnx.ValueInfoProto(name=name)) for name in names])
    rename_outputs(proto.graph, names, network.weights)
    result = Network(proto, network.weights)
    for value in [value for value in result.graph.inputs if not is_used(value)]:
        result.graph.inputs.remove(value)
    return result


def planned_shapes(network: Network, given: Sequence[TensorSpec]) -> tuple[dict[str, tuple[Dim, ...]], Batch | None]:
    """The shape that `--input` gives each input, and the fixed axis that it changes, if any.

    What is said of a named axis holds for every input that has it.
    """
    specs = {str(spec.name): spec for spec in network.inputs}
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
    for graph in network.model.graphs():
        for value in (value for node in graph for value in node.outputs if not value.is_graph_output()):
            value.type = value.shape = None
        for value in graph.outputs:
            if isinstance(value.type, ir.TensorType) and value.shape is not None:
                declare_shape(value, ["?"] * len(value.shape))
    for value in network.graph.inputs:
        if value.name and value.name in shapes:
            declare_shape(value, shapes[value.name])


def declare_shape(value: ir.Value, shape: Sequence[Dim]) -> None:
    """An axis whose name starts with `?` gets neither a size nor a name."""
    value.shape = ir.Shape([None if str(dim).startswith("?") else dim for dim in shape])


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
        (image,), (spec,) = network.graph.inputs, network.inputs
        name, shape, readers = image.name, list(spec.shape or ()), image.uses()
        value, trailing = image, list[int]()
        if self.channel_axis == -3:
            rank, trailing = len(shape), [1, 1]
            order = [*range(rank - 3), rank - 1, rank - 3, rank - 2]
            value = network.add_node("Transpose", [value], f"{name}_channels_first", perm=order)
            shape.append(shape.pop(-3))
        if self._is_reversed:
            reversal = network.add_constant(f"{name}_channel_order", np.array([2, 1, 0], np.int64))
            value = network.add_node("Gather", [value, reversal], f"{name}_bgr", axis=len(shape) + self._axis)
        value = network.add_node("Cast", [value], f"{name}_float", to=ir.DataType.FLOAT)
        for op_type, what, numbers, neutral in (
            ("Mul", "scale", [self.steps.scale], 1),
            ("Sub", "mean", self.steps.mean, 0),
            ("Div", "std", self.steps.std, 1),
        ):
            if any(number != neutral for number in numbers):
                operand = network.add_constant(f"{name}_{what}", self._each(numbers).reshape(-1, *trailing))
                value = network.add_node(op_type, [value, operand], f"{name}_after_{what}")
        if image.dtype and image.dtype != ir.DataType.FLOAT:
            value = network.add_node("Cast", [value], f"{name}_{spec.dtype}", to=image.dtype)
        for node, position in readers:
            node.replace_input_with(position, value)
        image.dtype = ir.DataType.UINT8
        declare_shape(image, shape)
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
