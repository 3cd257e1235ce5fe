"""The fused RNN operator."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from onnxport.graph import Array, Builder, InvalidNode, Op, Unsupported, Value, WrongSize, require_nodes
from onnxport_mxnet.ops.table import Context, ops, require_rank

T = TypeVar("T")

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
    return op.choice("mode", list(_CELLS), required=True), layers, 2 if op.flag("bidirectional", False) else 1, hidden


def _output_width(op: Op) -> int:
    """Of one direction, and of the hidden state."""
    if op.has("projection_size") and (op.text("mode") != "lstm" or op.integer("projection_size") < 1):
        raise InvalidNode("only an LSTM has a projection_size, which must be positive")
    return op.integer("projection_size", op.integer("state_size"))


def parameter_shapes(op: Op, width: int) -> list[tuple[int, ...]]:
    """The parts of the one flat vector, of which all but a projection have the gates as their first axis.

    Each layer and direction has input weights, hidden weights and perhaps a projection. All the biases come last.
    """
    mode, layers, directions, hidden = _layout(op)
    gates, given = len(_CELLS[mode][1]), _output_width(op)
    widths = [width] * directions + [given * directions] * (directions * (layers - 1))
    projection = [(given, hidden)] * op.has("projection_size")
    weights = [part for taken in widths for part in [(gates, hidden, taken), (gates, hidden, given), *projection]]
    return [*weights, *[(gates, hidden)] * (2 * len(widths))]


def _unpack(op: Op, vector: Array, width: int) -> list[Array]:
    shapes = parameter_shapes(op, width)
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=object)
    if vector.size != ends[-1]:
        message = f"it has {vector.size:,} weights, but an input of width {width} needs {ends[-1]:,}"
        raise WrongSize(message, ends[-1], vector.size)
    parts = np.split(vector.ravel(), ends[:-1].tolist())
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _first_states(b: Builder, op: Op, state: Value, x: Value, width: int) -> list[Value | None]:
    """One for each layer. Zeros are left out, since they are ONNX's default."""
    _, layers, directions, _ = _layout(op)
    require_rank(state, 3)
    wanted = (layers * directions, x.shape[1], width)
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
    """LSTM, GRU and plain cells, in any number of layers and one or two directions. An LSTM may have a projection."""
    mode, layers, directions, hidden = _layout(op)
    op.ignore("p", "state_outputs", "lstm_state_clip_nan", "pkeep_", "lstm_q_")  # the last two are MXNet 0.8's
    if op.flag("use_sequence_length", False) or op.has("lstm_state_clip_min") or op.has("lstm_state_clip_max"):
        raise Unsupported("use_sequence_length or a clipped state, which MXNet runs only on a GPU")
    widths = _output_width(op), hidden
    x, vector, *states = op.take(4 if mode == "lstm" else 3)
    require_rank(x, 3)
    parts, count = _unpack(op, vector.array, x.size(2)), 2 * layers * directions
    weights, biases = _in_groups(parts[:-count], layers * directions), _in_groups(parts[-count:], layers * directions)
    cells = _in_groups([[*own, *more] for own, more in zip(weights, biases, strict=True)], layers)
    firsts = [_first_states(b, op, state, x, width) for state, width in zip(states, widths, strict=False)]
    run = _projected_layer if op.has("projection_size") else _plain_layer
    last_states = []
    for layer, (own, *first) in enumerate(zip(cells, *firsts, strict=True)):
        x, *last = run(b, op, f"{op.node.name}_l{layer}", x, own, first)
        last_states.append(last)
    return [x, *(b.concat(of_layers, 0) for of_layers in zip(*last_states, strict=True))]


def _in_groups(items: list[T], count: int) -> list[list[T]]:
    size = len(items) // count
    return [items[start : start + size] for start in range(0, len(items), size)]


def _plain_layer(
    b: Builder, op: Op, name: str, x: Value, cells: list[list[Array]], first: list[Value | None]
) -> list[Value]:
    """The outputs and the last states. `cells` holds the weights and biases of each direction."""
    mode, _, directions, hidden = _layout(op)
    kind, order = _CELLS[mode]
    settings = {
        "hidden_size": hidden,
        "direction": "bidirectional" if directions == 2 else None,
        "linear_before_reset": 1 if mode == "gru" else None,
        "activations": ["Relu"] * directions if mode == "rnn_relu" else None,
    }
    w, r, *biases = (np.stack([np.concatenate(part[list(order)]) for part in own]) for own in zip(*cells, strict=True))
    arrays = {"W": w, "R": r, "B": np.concatenate(biases, 1)}
    steps, batch = x.shape[:2]
    shapes = [[steps, directions, batch, hidden]] + [[directions, batch, hidden]] * len(first)
    weights = (b.const(array, name=f"{name}_{role}") for role, array in arrays.items())
    y, *last = b.multi(kind, len(shapes), x, *weights, None, *first, shapes=shapes, **settings)
    y = b.squeeze(y, [1]) if directions == 1 else b.reshape(b.move_axis(y, 1, 2), [steps, batch, 2 * hidden])
    return [y, *last]


def _projected_layer(
    b: Builder, op: Op, name: str, x: Value, cells: list[list[Array]], first: list[Value | None]
) -> list[Value]:
    """ONNX's LSTM has no projection, so each direction is a loop."""
    widths, results = (_output_width(op), op.integer("state_size")), []
    for direction, cell in enumerate(cells):
        states = [
            b.squeeze(b.slice(state, {0: slice(direction, direction + 1)}), [0])
            if state
            else b.full([x.shape[1], width], 0, x.dtype)
            for state, width in zip(first, widths, strict=True)
        ]
        results.append(_projected_lstm(b, f"{name}_{'lr'[direction]}", x, cell, states, reverse=direction == 1))
    outputs, *last = zip(*results, strict=True)
    return [b.concat(outputs, 2), *(b.concat([b.unsqueeze(state, [0]) for state in own], 0) for own in last)]


def _projected_lstm(
    b: Builder, name: str, x: Value, cell: list[Array], states: list[Value], *, reverse: bool
) -> list[Value]:
    arrays = np.concatenate(cell[0]), np.concatenate(cell[1]), cell[2], np.ravel(cell[3] + cell[4])
    w, r, projection, bias = (b.const(a, name=f"{name}_{role}") for a, role in zip(arrays, "WRPB", strict=True))

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        gates = b.add(items[0], b.gemm(states[0], r, transposed=True))
        i, f, c, o = b.split(gates, [projection.size(1)] * 4, 1)
        memory = b.add(b.mul(b.op("Sigmoid", f), states[1]), b.mul(b.op("Sigmoid", i), b.op("Tanh", c)))
        output = b.gemm(b.mul(b.op("Sigmoid", o), b.op("Tanh", memory)), projection, transposed=True)
        return [output, memory], [output]

    last, outputs = b.scan(states, [b.dense(x, w, bias, 2, transposed=True)], step, reverse=reverse)
    return [*outputs, *last]
