"""The inputs that take the place of random operators. No runtime draws MXNet's numbers, so the caller draws them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxport.graph import Builder, Dim, Names, SourceNode, Unsupported, Value
from onnxport_mxnet.nodes import MxnetNode

_PRIMES = (101, 103, 107, 109, 113, 127, 131, 137)


@dataclass(frozen=True)
class NoiseInput:
    value: Value
    name: str
    distribution: str
    """In words."""
    shape: tuple[Dim, ...]
    """As the operator uses it."""


class Noise:
    """The noise inputs of one walk, by the index of their operators in the symbol file."""

    def __init__(
        self, b: Builder, taken: Iterable[str], walk_at: Callable[[Mapping[str, int]], Noise] | None = None
    ) -> None:
        """`walk_at` gives the noise of the same graph with these sizes for its dynamic axes."""
        self.inputs: dict[int, NoiseInput] = {}
        self.loops = 0
        """How many loops the walk is in."""
        self._b, self._walk_at, self._names = b, walk_at, Names()
        axes = dict.fromkeys(dim for x in b.inputs if x.known for dim in x.shape if isinstance(dim, str))
        self._axes = dict(zip(axes, _PRIMES, strict=False))
        for name in taken:
            self._names.claim(name)

    def draw(self, b: Builder, node: SourceNode, shape: Sequence[Dim], distribution: str) -> Value:
        """float32 numbers of this shape."""
        if b is not self._b or not isinstance(node, MxnetNode):  # a rehearsal of the converter
            return b.input("noise", shape)
        if self.loops:
            raise Unsupported("a random operator inside a loop")
        dims = [part for axis, dim in enumerate(shape) for part in self._in_input_axes(node, axis, dim)]
        name = self._names.claim(f"{node.name}_noise")
        self.inputs[node.index] = NoiseInput(b.input(name, dims, np.float32), name, distribution, tuple(shape))
        return b.reshape(self.inputs[node.index].value, shape)

    def _in_input_axes(self, node: MxnetNode, axis: int, dim: Dim) -> list[Dim]:
        """A caller must be able to tell each size. One that is computed, such as 100 samples a row, is factored."""
        if isinstance(dim, int) or dim in self._axes:
            return [dim]
        probed = self._at_primes.get(node.index)
        size, factors = probed.shape[axis] if probed else 0, []
        for name, prime in self._axes.items():
            while isinstance(size, int) and size and not size % prime:
                size //= prime
                factors.append(name)
        if not factors:
            raise Unsupported("noise whose size is worked out inside the model. Give fixed sizes in --input")
        return [*factors, *[size] * (size != 1)]

    @cached_property
    def _at_primes(self) -> dict[int, NoiseInput]:
        return self._walk_at(self._axes).inputs if self._walk_at and self._axes else {}
