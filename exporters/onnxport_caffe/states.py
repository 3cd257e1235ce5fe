"""The state that an LSTM or RNN without `expose_hidden` keeps from one call to the next.

Caffe carries it on wherever the first step's marker is not 0. An ONNX model remembers nothing, so it either takes the
state in and gives it out, or accepts only calls that start new sequences.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onnxport.graph import Builder, Dim, Message, Names, Op, Unsupported, Value
from onnxport.plugin import Role
from onnxport_caffe.reader import Layer


class States:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.inputs: list[Value] = []
        self.outputs: dict[str, Value] = {}
        self._names = Names()
        for name in set(taken):
            self._names.claim(name)
        self._carried: dict[Message, dict[str, str]] = {}
        """For the block of each layer whose state is passed along, the output that goes with each input."""
        self._steps: dict[Value, Dim] = {}
        """The inputs of markers that must start with zeros, and their numbers of steps."""

    @property
    def pairs(self) -> dict[str, str]:
        """The output that goes with each input."""
        return {name: output for pairs in self._carried.values() for name, output in pairs.items()}

    def first(self, b: Builder, op: Op, asked: str | None, parts: Sequence[str], size: int) -> list[Value]:
        """The state before the first step: a (batch, size) value for each of its `parts`. `asked` is `--state`."""
        markers = op.inputs[1]
        steps, batch = markers.shape
        if asked == "reset" or (not asked and markers.is_constant and not markers.array[0].any()):
            return [b.full([batch, size], 0)] * len(parts)
        if not asked and steps != 1 and (source := _reshaped_input(b, markers)):
            self._steps[source] = steps
            message = f"each call must start new sequences: the model fails unless the first step of {source.name!r}"
            op.warn("new_sequences", f"{message} is 0. To continue a sequence in a later call, pass --state carry.")
            return [_zeros_or_failure(b, markers, size)] * len(parts)

        if isinstance(batch, str) and not any(x.known and batch in x.shape for x in b.inputs):
            raise Unsupported("its state becomes an input, whose size must be known: give fixed sizes in --input")
        inputs = [b.input(self._names.claim(f"{op.node.name}_{part}"), [1, batch, size]) for part in parts]
        self.inputs += inputs
        self._carried[_block(op)] = {str(x.name): self._names.claim(f"{x.name}_out") for x in inputs}
        return [b.squeeze(x, [0]) for x in inputs]

    def keep(self, op: Op, last: Sequence[Value]) -> None:
        """Make the state after the last step an output, if the state before the first is an input."""
        self.outputs.update(zip(self._carried.get(_block(op), {}).values(), last, strict=False))

    def exposed(self, layer: Layer) -> Layer:
        """The layer for the reference: with `expose_hidden`, if the ONNX model passes its state along."""
        if (pairs := self._carried.get(layer.block)) is None:
            return layer
        inputs, outputs = [*layer.inputs, *pairs], [*layer.outputs, *pairs.values()]
        block, settings = copy.copy(layer.block), copy.copy(layer.block.message("recurrent_param"))
        settings.fields = settings.fields | {"expose_hidden": ["true"]}
        block.fields = block.fields | {"recurrent_param": [settings]}
        block.fields |= {"bottom": [name.encode() for name in inputs], "top": [name.encode() for name in outputs]}
        return replace(layer, inputs=inputs, outputs=outputs, block=block)

    def roles(self) -> dict[str, Role]:
        """For the inputs of markers that must start with zeros."""
        return {str(x.name): Role("markers", n if isinstance(n, int) else None) for x, n in self._steps.items()}


def _block(op: Op) -> Message:
    assert isinstance(op.node, Layer)
    return op.node.block


def _zeros_or_failure(b: Builder, markers: Value, size: int) -> Value:
    """The first marker picks a row of a table that holds only the zero state, so a runtime refuses a 1."""
    rows = b.cast(b.squeeze(b.slice(markers, {0: slice(1)}), [0]), np.int64)
    layer, b.layer = b.layer, f"{b.layer}_first_marker_must_be_0"  # the runtime's error quotes this name
    zeros = b.gather(b.const(np.zeros((1, size)), np.float32), rows)
    b.layer = layer
    return zeros


def _reshaped_input(b: Builder, value: Value) -> Value | None:
    """The input of the model that holds the same numbers in the same order."""
    while maker := value.made_by("Reshape", "Flatten"):
        value = maker.inputs[0]
    return value if value in b.inputs else None
