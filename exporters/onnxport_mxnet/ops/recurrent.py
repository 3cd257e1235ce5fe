"""The fused RNN operator."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Array, Builder, InvalidNode, Op, Unsupported, Value, WrongSize, require_nodes
from onnxport_mxnet.ops.table import Context, choice, ops, require_rank

_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}
"""ONNX's operator, and MXNet's gates in ONNX's order. MXNet's own are i, f, c, o and r, z, n."""


def _layout(op: Op) -> tuple[str, int, int, int]:
    """The kind of cell, and the numbers of layers, directions and hidden units."""
    layers, hidden = op.integer("num_layers"), op.integer("state_size")
    if min(layers, hidden) < 1:
        raise InvalidNode("num_layers and state_size must be positive")
    require_nodes(layers)
    return choice(op, "mode", list(_CELLS), required=True), layers, 2 if op.flag("bidirectional", False) else 1, hidden


def parameter_shapes(op: Op, width: int) -> list[tuple[int, ...]]:
    """The parts of the one flat vector: input and hidden weights for each layer and direction, and then the biases."""
    mode, layers, directions, hidden = _layout(op)
    gates = len(_CELLS[mode][1])
    widths = [width] * directions + [hidden * directions] * (directions * (layers - 1))
    weights = [(gates, hidden, size) for taken in widths for size in (taken, hidden)]
    return [*weights, *[(gates, hidden)] * len(weights)]


def _unpack(op: Op, vector: Array, width: int) -> list[Array]:
    shapes, order = parameter_shapes(op, width), list(_CELLS[op.text("mode")][1])
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=object)
    if vector.size != ends[-1]:
        message = f"it has {vector.size:,} weights, but an input of width {width} needs {ends[-1]:,}"
        raise WrongSize(message, ends[-1], vector.size)
    parts = np.split(vector.ravel(), ends[:-1].tolist())
    return [part.reshape(shape)[order].reshape(-1, *shape[2:]) for part, shape in zip(parts, shapes, strict=True)]


def _first_states(b: Builder, op: Op, state: Value, x: Value) -> list[Value | None]:
    """One for each layer. Zeros are left out, since they are ONNX's default."""
    _, layers, directions, hidden = _layout(op)
    require_rank(state, 3)
    wanted = (layers * directions, x.shape[1], hidden)
    is_open = state.shape[1] == 1 and op.context(Context).has_open_sizes
    for axis, (have, want) in enumerate(zip(state.shape, wanted, strict=True)):
        if isinstance(have, int) and have != want and not (axis == 1 and (is_open or isinstance(want, str))):
            message = f"the first state {state} does not fit {layers} layers on the input {x}"
            raise WrongSize(message, have, want) if isinstance(want, int) else InvalidNode(message)
    if state.is_constant and not state.array.any():
        return [None] * layers
    if isinstance(state.shape[1], int) and not is_open and isinstance(x.shape[1], str) and x.shape[1][0] != "?":
        raise InvalidNode(f"the first state {state} fixes the batch size of {x}")
    return list(b.split(b.expand(state, wanted) if is_open else state, [directions] * layers, 0))


@ops.register("RNN")
def rnn(b: Builder, op: Op) -> list[Value]:
    """LSTM, GRU and plain cells, in any number of layers and one or two directions. No projection or clipping."""
    mode, _, directions, hidden = _layout(op)
    op.ignore("p", "state_outputs", "lstm_state_clip_nan", "pkeep_", "lstm_q_")  # the last two are MXNet 0.8's
    if op.flag("use_sequence_length", False):
        raise Unsupported("use_sequence_length, which MXNet runs only on a GPU")
    if op.has("projection_size") or op.has("lstm_state_clip_min") or op.has("lstm_state_clip_max"):
        raise Unsupported("an LSTM with a projection or a clipped state")
    x, vector, *states = op.take(4 if mode == "lstm" else 3)
    require_rank(x, 3)
    parts = _unpack(op, vector.array, x.size(2))
    weights, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    settings = {
        "hidden_size": hidden,
        "direction": "bidirectional" if directions == 2 else None,
        "linear_before_reset": 1 if mode == "gru" else None,
        "activations": ["Relu"] * directions if mode == "rnn_relu" else None,
    }
    steps, batch = x.shape[:2]
    shapes = [[steps, directions, batch, hidden]] + [[directions, batch, hidden]] * len(states)
    last_states = []
    for layer, first in enumerate(zip(*(_first_states(b, op, state, x) for state in states), strict=True)):
        own = slice(2 * directions * layer, 2 * directions * (layer + 1))
        arrays = np.stack(weights[own][::2]), np.stack(weights[own][1::2]), np.reshape(biases[own], (directions, -1))
        w, r, bias = (b.const(a, name=f"{op.node.name}_l{layer}_{n}") for a, n in zip(arrays, "WRB", strict=True))
        y, *last = b.multi(_CELLS[mode][0], len(shapes), x, w, r, bias, None, *first, shapes=shapes, **settings)
        x = b.squeeze(y, [1]) if directions == 1 else b.reshape(b.move_axis(y, 1, 2), [steps, batch, 2 * hidden])
        last_states.append(last)
    return [x, *(b.concat(of_layers, 0) for of_layers in zip(*last_states, strict=True))]
