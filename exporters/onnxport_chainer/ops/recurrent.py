"""Recurrent cells and layers."""

from __future__ import annotations

from typing import Any

from onnxport.graph import Builder, Op, Value
from onnxport_chainer.ops.shaping import stack
from onnxport_chainer.ops.table import ops
from onnxport_chainer.tracing.sizes import input_shape

_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}
"""Where Chainer keeps each of ONNX's gates."""


def _gates(b: Builder, x: Value) -> list[Value]:
    """The cell input and the input, forget and output gates, which are interleaved unit by unit."""
    return [b.slice(x, {1: slice(gate, None, 4)}) for gate in range(4)]


def _next_cell(b: Builder, cell: Value, gates: list[Value]) -> Value:
    entering = b.mul(b.op("Tanh", gates[0]), b.op("Sigmoid", gates[1]))
    return b.add(entering, b.mul(b.op("Sigmoid", gates[2]), cell))


@ops.register("LSTM")
def lstm_step(b: Builder, op: Op) -> list[Value]:
    """One step, as in `L.LSTM`. Samples beyond a shorter batch keep their cell."""
    cell, x = op.inputs
    resting = []
    if input_shape(op, 0)[0] != input_shape(op, 1)[0]:
        cell, *resting = b.split(cell, [x.size(0), cell.size(0) - x.size(0)], 0)
    gates = _gates(b, x)
    cell = _next_cell(b, cell, gates)
    return [b.concat([cell, *resting], 0), b.mul(b.op("Sigmoid", gates[3]), b.op("Tanh", cell))]


@ops.register("SLSTM")
def tree_lstm_step(b: Builder, op: Op) -> list[Value]:
    left, right = (_gates(b, x) for x in op.inputs[2:])
    cell = b.add(_next_cell(b, op.inputs[0], left), _next_cell(b, op.inputs[1], right))
    return [cell, b.mul(b.op("Sigmoid", b.add(left[3], right[3])), b.op("Tanh", cell))]


@ops.register("NStepLSTM", "NStepGRU", "NStepRNN")
def n_step(b: Builder, op: Op) -> list[Value]:
    """ONNX's LSTM, GRU or RNN, in one or both directions. Sequences of unequal length are unrolled instead."""
    kind = op.type.removeprefix("NStep")
    layers, directions, given = op.integer("layers"), op.integer("directions"), op.integer("states")
    activation = op.text("activation").capitalize()
    settings: dict[str, Any] = {
        "direction": "bidirectional" if directions == 2 else None,
        "activations": [activation] * directions if kind == "RNN" else None,
        "linear_before_reset": 1 if kind == "GRU" else None,
    }
    x, weights = op.inputs[0], op.inputs[1 + given :]
    states = [b.split(state, [directions] * layers, 0) for state in op.inputs[1 : 1 + given]]
    per_layer, hidden = len(weights) // layers, weights[0].size(0)
    last_states = []
    for layer in range(layers):
        packed = _pack(b, weights[layer * per_layer :][:per_layer], _GATES[kind])
        for value, name in zip(packed, "WRB", strict=True):
            value.name = f"{op.node.name}/{layer}/{name}"
        start = [state[layer] for state in states]
        y, *last = b.multi(kind, len(op.node.outputs), x, *packed, None, *start, hidden_size=hidden, **settings)
        last_states.append(last)
        x = b.squeeze(y, [1]) if directions == 1 else b.reshape(b.move_axis(y, 1, 2), [*x.shape[:2], 2 * hidden])
    return [*(b.concat(parts, 0) for parts in zip(*last_states, strict=True)), x]


def _pack(b: Builder, weights: list[Value], order: tuple[int, ...]) -> list[Value]:
    """ONNX's W, R and B. Each direction lists its input weights, its hidden weights, and then the biases of both."""
    gates = len(order)
    groups = [b.concat([weights[start + gate] for gate in order], 0) for start in range(0, len(weights), gates)]
    biases = [b.concat(pair, 0) for pair in zip(groups[2::4], groups[3::4], strict=True)]
    return [stack(b, parts, 0) for parts in (groups[0::4], groups[1::4], biases)]
