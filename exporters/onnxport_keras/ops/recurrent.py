"""Recurrent layers: their directions, masks and states."""

from __future__ import annotations

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value
from onnxport_keras.layers import found_in
from onnxport_keras.ops.cells import ConvolutionalCell, DenseCell, Masking
from onnxport_keras.ops.convolution import Convolver
from onnxport_keras.ops.layout import spatial_rank
from onnxport_keras.ops.table import (
    Context,
    State,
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


def passes_masks_on(op: Op, mask: Value | None) -> bool:
    """Keras 3.16 drops the mask after a recurrent or time-distributed layer."""
    writer = writer_of(op)
    subject = "whether a mask goes on after a recurrent layer"
    return mask is not None and (writer.generation != "keras3" or writer.is_before((3, 16, 0), subject))


@ops.register(*_DENSE, *_CONVOLUTIONAL, "RNN")
def recurrent(b: Builder, op: Op) -> list[Value]:
    """`RNN` takes Keras's own cells, alone or stacked. A masked layer, or one with a rare activation, is a loop."""
    x, first, mask = _operands(b, op)
    layer = _Direction(b, op)
    y = layer.run(x, first, _obeyed(op, mask, first))
    give_mask(op, mask if layer.gives_sequences and passes_masks_on(op, mask) else None)
    return [y, *(layer.states if layer.gives_states else ())]


@ops.register("Bidirectional")
def bidirectional(b: Builder, op: Op) -> list[Value]:
    """In every merge mode. Masked steps give zeros, except in the Keras that ran on several backends."""
    mode = op.choice("merge_mode", ("concat", "sum", "mul", "ave")) if op.has("merge_mode") else None
    x, first, mask = _operands(b, op)
    sides, ys, half = [], [], len(first) // 2
    for side, layer in zip(("forward", "backward"), node_of(op).layer.inner, strict=True):
        if (inner := part_of(op, layer)).type not in (*_DENSE, *_CONVOLUTIONAL, "RNN"):
            raise Unsupported(f"it wraps {inner.type!r:.60}, which has no converter")
        sides.append(_Direction(b, inner, side))
        ys.append(sides[-1].run(x, first[:half] if side == "forward" else first[half:], _obeyed(op, mask, first)))
        require_read(inner)
    forward, backward = sides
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


class _Direction:
    """A recurrent layer, or one side of a bidirectional one. Within it the steps come first, and then the channels."""

    def __init__(self, b: Builder, op: Op, side: str = "") -> None:
        self._b, self._op, self._side, writer = b, op, side, writer_of(op)
        op.ignore("unroll", "zero_output_for_mask")
        self.gives_sequences, self.gives_states = op.flag("return_sequences", False), op.flag("return_state", False)
        self._reverse, self._is_time_major = op.flag("go_backwards", False), op.flag("time_major", False)
        self._carries = op.flag("stateful", False) and op.context(Context).job.state != "reset"
        self._carries &= not (side and writer.generation == "keras2")  # its Bidirectional never stored the new state
        self._settings = _cell_settings(op)
        self._convolver = Convolver(b, op) if op.type in _CONVOLUTIONAL else None
        self._are_channels_last = self._convolver is not None and self._convolver.are_channels_last
        self.states: list[Value] = []

    def run(self, x: Value, first: list[Value], mask: Value | None) -> Value:
        """The layer's result. `states` then has the last states."""
        b, op = self._b, self._op
        if x.rank != (rank := 3 + spatial_rank(op) if self._convolver else 3):
            raise InvalidNode(f"its input {x} needs {rank} axes")
        if len(self._settings) > 1 and writer_of(op).is_standalone and (first or self.gives_states or self._carries):
            raise Unsupported("the states of stacked cells, whose order changed between the old versions")
        if len(first) not in (0, count := sum(2 if "LSTM" in own.type else 1 for own in self._settings)):
            raise InvalidNode(f"it is given {len(first)} first states, and needs {count}")
        y, masking = self._channels(x, -1, 2), self._masking(mask, x)
        y = y if self._is_time_major else b.move_axis(y, 1, 0)
        for own in self._settings:
            y, last = self._run_cell(own, y, first[len(self.states) :], masking)
        if not self.gives_sequences:
            return self._channels(last, 1, -1)
        y = b.slice(y, {0: slice(None, None, -1)}) if self._reverse != (self._side == "backward") else y
        return self._channels(y if self._is_time_major else b.move_axis(y, 0, 1), 2, -1)

    def _channels(self, x: Value, source: int, destination: int) -> Value:
        return self._b.move_axis(x, source, destination) if self._are_channels_last else x

    def _masking(self, mask: Value | None, x: Value) -> Masking | None:
        b, op, writer = self._b, self._op, writer_of(self._op)
        if mask is None or op.type.startswith("CuDNN"):
            return None
        mask = b.squeeze(mask, [2]) if mask.rank == 3 and mask.shape[2] == 1 else mask
        if mask.rank != 2:
            raise Unsupported(f"the mask {mask}, which has more than one value for each step")
        if any(isinstance(n, int) and isinstance(m, int) and n != m for n, m in zip(mask.shape, x.shape, strict=False)):
            raise InvalidNode(f"the mask {mask} does not fit the input {x}")
        zeros = (
            self.gives_sequences and not writer.is_standalone if self._side else op.flag("zero_output_for_mask", False)
        )
        from_state = writer.is_standalone and writer.backend == "tensorflow" and not op.flag("unroll", False)
        return Masking(mask if self._is_time_major else b.transpose(mask, [1, 0]), zeros, from_state)

    def _run_cell(self, own: Op, x: Value, first: list[Value], masking: Masking | None) -> tuple[Value, Value]:
        """The outputs of all steps, and the last one."""
        b, convolver = self._b, self._convolver
        cell = ConvolutionalCell(b, own, convolver, x.shape[2]) if convolver else DenseCell(b, own, x.shape[2])
        place = (*node_of(own).path, self._side, node_of(own).layer.name if own.type in _CELLS else "")
        names = ["_".join(filter(None, (*place, role))) for role in cell.state_names]
        first = self._state_inputs(names, cell.state_shape(x), first) if self._carries else first[: len(names)]
        first = [self._channels(state, -1, 1) for state in first]
        for state in first:
            if state.rank != len(shape := cell.state_shape(x)) or state.shape[1] != shape[1]:
                raise InvalidNode(f"the first state {state} does not fit {shape[1]} units")
        run = cell.run(x, first, masking, reverse=self._reverse)
        for name, state in zip(names, run.states, strict=True):
            self.states.append(self._channels(state, 1, -1))
            if self._carries:
                carried = State(name, self.states[-1], node_of(own).path, (self._side, len(self.states) - 1))
                own.context(Context).states.append(carried)
        if own is not self._op:
            require_read(own)
        return run.outputs, run.last

    def _state_inputs(self, names: list[str], shape: list[Dim], given: list[Value]) -> list[Value]:
        is_taken = any(value.name in names for value in self._b.inputs)
        if given or is_taken or any(str(size).startswith("?") for size in shape):
            raise Unsupported("its state cannot be carried here. With --state reset, every call starts afresh")
        shape = [shape[0], *shape[2:], shape[1]] if self._are_channels_last else shape
        return [self._b.input(name, shape) for name in names]
