"""Recurrent layers: their directions, masks and states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxport.graph import Builder, InvalidNode, Op, Unsupported, Value
from onnxport_keras.layers import found_in
from onnxport_keras.ops.cells import Cell, ConvolutionalCell, DenseCell, Masking
from onnxport_keras.ops.convolution import Convolver
from onnxport_keras.ops.layout import spatial_rank
from onnxport_keras.ops.table import (
    Context,
    State,
    choice,
    floats,
    give_mask,
    mask_of,
    node_of,
    ops,
    part_of,
    require_read,
    resolved,
    tensors_of,
    writer_of,
)

_DENSE = ("SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM")
_CONVOLUTIONAL = ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_CELLS = ("SimpleRNNCell", "GRUCell", "LSTMCell")
_MOST_STATES = 256


@dataclass(frozen=True)
class _Direction:
    y: Value
    states: list[Value]
    gives_sequences: bool
    gives_states: bool


def passes_masks_on(op: Op, mask: Value | None) -> bool:
    """Keras 3.16 drops the mask after a recurrent or time-distributed layer."""
    writer = writer_of(op)
    subject = "whether a mask goes on after a recurrent layer"
    return mask is not None and (writer.generation != "keras3" or writer.is_before((3, 16, 0), subject))


@ops.register(*_DENSE, *_CONVOLUTIONAL, "RNN")
def recurrent(b: Builder, op: Op) -> list[Value]:
    """`RNN` takes Keras's own cells, alone or stacked. A masked layer, or one with a rare activation, is a loop."""
    x, first, mask = _operands(b, op)
    run = _run(b, op, x, first, _obeyed(op, mask, first), "")
    give_mask(op, mask if run.gives_sequences and op.type[0:2] != "Cu" and passes_masks_on(op, mask) else None)
    return [run.y, *(run.states if run.gives_states else ())]


@ops.register("Bidirectional")
def bidirectional(b: Builder, op: Op) -> list[Value]:
    """In every merge mode. Masked steps give zeros, except in the Keras that ran on several backends."""
    mode = choice(op, "merge_mode", ("concat", "sum", "mul", "ave")) if op.has("merge_mode") else None
    x, first, mask = _operands(b, op)
    halves, runs = (first[: len(first) // 2], first[len(first) // 2 :]), []
    for name, layer, own in zip(("forward", "backward"), node_of(op).layer.inner, halves, strict=True):
        if (inner := part_of(op, layer)).type not in (*_DENSE, *_CONVOLUTIONAL, "RNN"):
            raise Unsupported(f"it wraps {inner.type!r:.60}, which has no converter")
        runs.append(_run(b, inner, x, own, _obeyed(op, mask, first), name))
        require_read(inner)
    forward, backward = runs
    ys = [forward.y, backward.y]
    if mode == "concat":
        ys = [b.concat(ys, -1)]
    elif mode is not None:
        ys = [b.mul(*ys) if mode == "mul" else b.div(b.add(*ys), 2 if mode == "ave" else 1)]
    for index in range(len(ys) if forward.gives_sequences and passes_masks_on(op, mask) else 0):
        give_mask(op, mask, index)
    return [*ys, *([*forward.states, *backward.states] if forward.gives_states else ())]


def _operands(b: Builder, op: Op) -> tuple[Value, list[Value], Value | None]:
    """First states are further inputs in Keras 2, and an argument in Keras 3."""
    x, *first = tensors_of(op, 1, _MOST_STATES)
    first += found_in(resolved(op, op.raw("initial_state", [])), Value)
    if op.integer("num_constants", 0):
        raise Unsupported("constants for its cell")
    return floats(b, x), [floats(b, state) for state in first], mask_of(b, op)


def _obeyed(op: Op, mask: Value | None, first: list[Value]) -> Value | None:
    """Keras 3 does not hand the input's mask to a layer that is also given first states."""
    is_lost = first and writer_of(op).generation == "keras3" and not op.has("mask")
    return None if is_lost else mask


def _cell_settings(op: Op) -> list[Op]:
    if op.type != "RNN":
        return [op]
    (cell,) = node_of(op).layer.inner
    cells = [part_of(op, layer) for layer in (cell.inner if cell.kind == "StackedRNNCells" else [cell])]
    if other := next((cell.type for cell in cells if cell.type not in _CELLS), None if cells else "nothing"):
        raise Unsupported(f"its cell is {other!r:.60}, which has no converter")
    return cells


def _run(b: Builder, op: Op, x: Value, first: list[Value], mask: Value | None, direction: str) -> _Direction:
    op.ignore("unroll")
    flags = ("return_sequences", "return_state", "go_backwards", "time_major", "zero_output_for_mask", "stateful")
    gives_sequences, gives_states, reverse, is_time_major, gives_zeros, is_stateful = (op.flag(f, False) for f in flags)
    writer, settings = writer_of(op), _cell_settings(op)
    convolver = Convolver(b, op) if op.type in _CONVOLUTIONAL else None
    if x.rank != (rank := 3 + spatial_rank(op) if convolver else 3):
        raise InvalidNode(f"its input {x} needs {rank} axes")
    if len(settings) > 1 and writer.is_standalone and (first or gives_states or is_stateful):
        raise Unsupported("the states of stacked cells, whose order changed between the old versions")
    is_stateful &= not (direction and writer.generation == "keras2")  # its Bidirectional never stored the new state
    are_last = convolver is not None and convolver.are_channels_last
    y = b.move_axis(x, -1, 2) if are_last else x
    y, masking = y if is_time_major else b.move_axis(y, 1, 0), None
    if mask is not None and not op.type.startswith("CuDNN"):
        gives_zeros = gives_sequences and not writer.is_standalone if direction else gives_zeros
        starts_from_state = writer.is_standalone and writer.backend == "tensorflow" and not op.flag("unroll", False)
        masking = Masking(_steps_first(b, mask, is_time_major), gives_zeros, starts_from_state)
    given, states = [b.move_axis(state, -1, 1) if are_last else state for state in first], []
    for own in settings:
        cell: Cell = ConvolutionalCell(b, own, convolver, y.shape[2]) if convolver else DenseCell(b, own, y.shape[2])
        count = len(cell.state_names)
        start, given = given[:count], given[count:]
        names = [_state_name(own, direction, name) for name in cell.state_names]
        if carries := is_stateful and op.context(Context).job.state != "reset":
            start = _state_inputs(b, op, names, cell.state_shape(y), start, are_last)
        _check_states(start, count if first or carries else 0, cell, y)
        run = cell.run(y, start or None, masking, reverse=reverse)
        following = [b.move_axis(state, 1, -1) if are_last else state for state in run.states]
        for name, state in zip(names, following, strict=True) if carries else ():
            op.context(Context).states.append(
                State(name, state, node_of(op).path, (direction, len(states) + names.index(name)))
            )
        y, states = run.outputs, [*states, *following]
        if own is not op:
            require_read(own)
    if given:
        raise InvalidNode(f"it is given {len(first)} first states, which is too many")
    if gives_sequences:
        y = b.slice(y, {0: slice(None, None, -1)}) if reverse != (direction == "backward") else y
        y = y if is_time_major else b.move_axis(y, 0, 1)
    result = y if gives_sequences else run.last
    return _Direction(
        b.move_axis(result, 1 + gives_sequences, -1) if are_last else result, states, gives_sequences, gives_states
    )


def _steps_first(b: Builder, mask: Value, is_time_major: bool) -> Value:
    mask = b.squeeze(mask, [2]) if mask.rank == 3 and mask.shape[2] == 1 else mask
    if mask.rank != 2:
        raise Unsupported(f"the mask {mask}, which has more than one value for each step")
    return mask if is_time_major else b.transpose(mask, [1, 0])


def _state_name(op: Op, direction: str, role: str) -> str:
    """A stacked cell's own name comes after its layer's."""
    node = node_of(op)
    cell = node.layer.name if op.type in _CELLS else ""
    return "_".join(filter(None, (*node.path, direction, cell, role)))


def _state_inputs(
    b: Builder, op: Op, names: Sequence[str], shape: Sequence[int | str], given: list[Value], are_last: bool
) -> list[Value]:
    taken = {value.name for value in b.inputs}
    if given or taken.intersection(names) or any(str(size).startswith("?") for size in shape):
        raise Unsupported("its state cannot be carried here. With --state reset, every call starts afresh")
    values = [b.input(name, [shape[0], *shape[2:], shape[1]] if are_last else shape) for name in names]
    return [b.move_axis(value, -1, 1) if are_last else value for value in values]


def _check_states(states: list[Value], count: int, cell: Cell, x: Value) -> None:
    if len(states) != count:
        raise InvalidNode(f"it is given {len(states)} first states, and needs {count}")
    for state in states:
        shape = cell.state_shape(x)
        if state.rank != len(shape) or state.shape[1] != shape[1]:
            raise InvalidNode(f"the first state {state} does not fit {shape[1]} units")
