"""One recurrent cell, run over a sequence that has its steps first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxport.graph import Array, Builder, Dim, Op, Unsupported, Value
from onnxport_keras.ops.activations import activation, activation_name, hard_sigmoid_slope
from onnxport_keras.ops.convolution import Convolver
from onnxport_keras.ops.core import linear
from onnxport_keras.ops.table import optional_weight, require_no_dropout, weight, writer_of
from onnxport_keras.ops.windows import same_from

_ONNX_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "hard_sigmoid": "HardSigmoid"}
_ONNX_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (0, 1, 2), "RNN": (0,)}
"""Keras's gates in ONNX's order. Keras's own are i, f, c, o and z, r, h."""


@dataclass(frozen=True)
class Masking:
    """A masked step keeps the state. Its output is zero, or else repeats the one before."""

    mask: Value
    """(steps, batch)."""
    gives_zeros: bool
    starts_from_state: bool
    """Whether the output before the first step is the first state, and not zero."""


@dataclass(frozen=True)
class Run:
    outputs: Value
    """One for each step, in the order of the input."""
    last: Value
    states: list[Value]


class Cell(ABC):
    def __init__(self, b: Builder, op: Op, kind: str) -> None:
        self._b, self._op, self.kind = b, op, kind
        self.state_names = ("hidden", "cell") if kind == "LSTM" else ("hidden",)
        self._gates = len(_ONNX_GATES[kind])
        op.ignore("unit_forget_bias", "implementation", "consume_less", "use_cudnn")
        require_no_dropout(op, "dropout", "recurrent_dropout")
        self._activate = activation(b, op, "activation", "tanh")
        self._gate = activation(b, op, "recurrent_activation", "sigmoid")

    @abstractmethod
    def projected(self, x: Value) -> Value:
        """The input's part of every gate, for all steps at once."""

    @abstractmethod
    def _recurrent(self, hidden: Value) -> Value:
        """The state's part of every gate."""

    def state_shape(self, x: Value) -> list[Dim]:
        batch, width, *sizes = self.projected(x).shape[1:]
        return [batch, int(width) // self._gates, *sizes]

    def _step(self, projected: Value, states: list[Value]) -> list[Value]:
        b, total = self._b, self._b.add(projected, self._recurrent(states[0]))
        if self.kind == "RNN":
            return [self._activate(total)]
        i, f, c, o = b.split(total, [states[0].size(1)] * 4, 1)
        memory = b.add(b.mul(self._gate(f), states[1]), b.mul(self._gate(i), self._activate(c)))
        return [b.mul(self._gate(o), self._activate(memory)), memory]

    def run(self, x: Value, first: Sequence[Value], masking: Masking | None, *, reverse: bool) -> Run:
        b, projected = self._b, self.projected(x)
        shape = [projected.shape[1], projected.size(2) // self._gates, *projected.shape[3:]]
        zeros = b.full(shape, 0)
        first = list(first or [zeros] * len(self.state_names))
        if masking is None:
            states, (outputs,) = b.scan(first, [projected], lambda s, items: self._plain(items[0], s), reverse=reverse)
            return Run(outputs, states[0], states)

        def step(carried: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            (before, *old), counts = carried, items[1]
            new = self._step(items[0], old)
            output = b.where(counts, new[0], 0 if masking.gives_zeros else before)
            return [output, *(b.where(counts, *pair) for pair in zip(new, old, strict=True))], [output]

        mask = b.unsqueeze(masking.mask, range(2, projected.rank))
        carried = [first[0] if masking.starts_from_state else zeros, *first]
        (last, *states), (outputs,) = b.scan(carried, [projected, mask], step, reverse=reverse)
        return Run(outputs, last, states)

    def _plain(self, projected: Value, states: list[Value]) -> tuple[list[Value], list[Value]]:
        following = self._step(projected, states)
        return following, following[:1]


class DenseCell(Cell):
    """It becomes ONNX's own operator unless it is masked, or has an activation that the operator lacks."""

    def __init__(self, b: Builder, op: Op, width: Dim) -> None:
        super().__init__(b, op, op.type.removeprefix("CuDNN").removeprefix("Simple").removesuffix("Cell"))
        self._units = op.integer("units")
        self._resets_after = self.kind == "GRU" and op.flag("reset_after", op.type == "CuDNNGRU")
        total = self._gates * self._units
        self._kernel = weight(b, op, "kernel", [width, total])
        self._recurrent_kernel = weight(b, op, "recurrent_kernel", [self._units, total])
        bias = optional_weight(b, op, "bias", [2, total] if self._resets_after else [total])
        rows = [] if bias is None else [b.folded(bias, row) for row in np.atleast_2d(bias.array)]
        self._bias, self._recurrent_bias = [*rows, None, None][:2]

    def projected(self, x: Value) -> Value:
        return linear(self._b, x, self._kernel, self._bias)

    def _recurrent(self, hidden: Value) -> Value:
        return self._b.gemm(hidden, self._recurrent_kernel, self._recurrent_bias)

    def _step(self, projected: Value, states: list[Value]) -> list[Value]:
        if self.kind != "GRU":
            return super()._step(projected, states)
        b, units, (hidden,) = self._b, self._units, states
        gates, candidate = b.split(projected, [2 * units, units], 1)
        if self._resets_after:
            from_state, kept = b.split(self._recurrent(hidden), [2 * units, units], 1)
        else:
            of_gates, of_candidate = b.split(self._recurrent_kernel, [2 * units, units], 1)
            from_state = b.gemm(hidden, of_gates)
        update, reset = (self._gate(part) for part in b.split(b.add(gates, from_state), [units] * 2, 1))
        kept = b.mul(reset, kept) if self._resets_after else b.gemm(b.mul(reset, hidden), of_candidate)
        candidate = self._activate(b.add(candidate, kept))
        return [b.add(b.mul(update, hidden), b.mul(b.sub(1, update), candidate))]

    def run(self, x: Value, first: Sequence[Value], masking: Masking | None, *, reverse: bool) -> Run:
        b, settings = self._b, self._onnx_activations()
        if masking is not None or settings is None:
            return super().run(x, first, masking, reverse=reverse)
        biases = [
            np.zeros(self._gates * self._units) if v is None else v.array for v in (self._bias, self._recurrent_bias)
        ]
        arrays = {
            "W": self._reordered(self._kernel.array.T),
            "R": self._reordered(self._recurrent_kernel.array.T),
            "B": np.concatenate([self._reordered(bias) for bias in biases], 1),
        }
        weights = (b.const(array, np.float32, f"{self._op.node.name}/{role}") for role, array in arrays.items())
        shapes = [[x.shape[0], 1, x.shape[1], self._units]] + [[1, x.shape[1], self._units]] * len(self.state_names)
        settings |= {"hidden_size": self._units, "direction": "reverse" if reverse else None}
        settings |= {"linear_before_reset": 1} if self._resets_after else {}
        states = (b.unsqueeze(state, [0]) for state in first)
        y, *last = b.multi(self.kind, len(shapes), x, *weights, None, *states, shapes=shapes, **settings)
        last = [b.squeeze(state, [0]) for state in last]
        return Run(b.squeeze(y, [1]), last[0], last)

    def _reordered(self, array: Array) -> Array:
        gates = np.split(array, self._gates)
        return np.concatenate([gates[index] for index in _ONNX_GATES[self.kind]])[None]

    def _onnx_activations(self) -> dict[str, Any] | None:
        op = self._op
        main, gate = activation_name(op, "activation", "tanh"), activation_name(op, "recurrent_activation", "sigmoid")
        names = {"LSTM": [gate, main, main], "GRU": [gate, main], "RNN": [main]}[self.kind]
        if not all(name in _ONNX_ACTIVATIONS for name in names) or main == "hard_sigmoid":
            return None
        if (gate, main) == ("sigmoid", "tanh"):
            return {}
        slope = (
            {"activation_alpha": [hard_sigmoid_slope(op)], "activation_beta": [0.5]} if "hard_sigmoid" in names else {}
        )
        return {"activations": [_ONNX_ACTIVATIONS[str(name)] for name in names], **slope}


class ConvolutionalCell(Cell):
    """It takes and gives tensors that have their channels first."""

    def __init__(self, b: Builder, op: Op, convolver: Convolver, channels: Dim) -> None:
        super().__init__(b, op, "LSTM")
        if "softmax" in f"{op.raw('activation', '')}{op.raw('recurrent_activation', '')}":
            raise Unsupported("a softmax as its activation")
        self._convolver, filters = convolver, op.integer("filters")
        self._kernel = convolver.filters("kernel", channels, 4 * filters)
        self._recurrent_kernel = convolver.filters("recurrent_kernel", filters, 4 * filters)
        self._bias = optional_weight(b, op, "bias", [4 * filters])

    def projected(self, x: Value) -> Value:
        y = self._convolver.apply(self._b.reshape(x, [-1, *x.shape[2:]]), self._kernel, self._bias)
        return self._b.reshape(y, [*x.shape[:2], *y.shape[1:]])

    def _recurrent(self, hidden: Value) -> Value:
        kernel = self._convolver.kernel
        begin = [size // 2 if writer_of(self._op).is_theano() else (size - 1) // 2 for size in kernel]
        window = same_from(begin, kernel, [1] * len(kernel))
        return self._b.conv(hidden, self._recurrent_kernel, None, window)
