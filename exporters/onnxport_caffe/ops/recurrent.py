"""LSTM and RNN, on blobs laid out as (time, batch, ...).

The second bottom holds a marker for each step of each stream, and a 0 starts a new sequence there. ONNX's own
recurrent operators cannot restart in mid-run, so these layers become a Scan.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnxport.graph import Builder, InvalidNode, Op, Value
from onnxport_caffe.ops.table import Context, learned, ops, require_same


class _Recurrence:
    """What both layers share: the bottoms, the blobs, and the part of each step that does not depend on the state."""

    def __init__(self, b: Builder, op: Op, gates: int, states: Sequence[str], *, projects: bool = False) -> None:
        self.size, self.exposed = op.integer("num_output"), op.flag("expose_hidden", False)
        op.ignore("debug_info")
        self._op, context = op, op.context(Context)
        given = len(states) if self.exposed else 0
        x, markers, *rest = op.take(2 + given, 3 + given)
        static = rest.pop(0) if len(rest) > given else None
        if x.rank < 3:
            raise InvalidNode(f"its input must be (time, batch, features...), not {x}")
        require_same(x.shape[:2], markers.shape, op)
        for state in rest:
            require_same(state.shape, [1, x.shape[1], self.size], op)
        width = gates * self.size
        self.blobs = learned(
            b,
            op,
            input_weight=[width, math.prod(x.sizes(2))],
            bias=[width],
            static_weight=[width, math.prod(static.sizes(1))] if static else None,
            state_weight=[width, self.size],
            output_weight=[self.size, self.size] if projects else None,
            output_bias=[self.size] if projects else None,
        )
        driven = b.dense(x, self.blobs["input_weight"], self.blobs["bias"], 2, transposed=True)
        if static:
            require_same(static.shape[:1], x.shape[1:2], op)
            driven = b.add(driven, b.dense(static, self.blobs["static_weight"], None, 1, transposed=True))
        self.sequences = [driven, b.unsqueeze(markers, [2])]
        self.initial = [b.squeeze(state, [0]) for state in rest] or context.states.first(
            b, op, context.job.state, states, self.size
        )

    def drive(self, b: Builder, hidden: Value, driven: Value, marker: Value) -> Value:
        return b.gemm(b.mul(hidden, marker), self.blobs["state_weight"], driven, transposed=True)

    def tops(self, b: Builder, outputs: Value, last: Sequence[Value]) -> list[Value]:
        states = [b.unsqueeze(state, [0]) for state in last]
        self._op.context(Context).states.keep(self._op, states)
        return [outputs, *states] if self.exposed else [outputs]


@ops.register("LSTM")
def lstm(b: Builder, op: Op) -> list[Value]:
    """With sequence markers, a static input and `expose_hidden`. Becomes a Scan."""
    layer = _Recurrence(b, op, gates=4, states=("hidden", "cell"))

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        (hidden, cell), (driven, marker) = states, items
        gates, candidate = b.split(layer.drive(b, hidden, driven, marker), [3 * layer.size, layer.size], 1)
        admit, keep, emit = b.split(b.op("Sigmoid", gates), [layer.size] * 3, 1)
        cell = b.add(b.mul(b.mul(keep, marker), cell), b.mul(admit, b.op("Tanh", candidate)))
        hidden = b.mul(emit, b.op("Tanh", cell))
        return [hidden, cell], [hidden]

    last, (outputs,) = b.scan(layer.initial, layer.sequences, step)
    return layer.tops(b, outputs, last)


@ops.register("RNN")
def rnn(b: Builder, op: Op) -> list[Value]:
    """As LSTM. The state goes through a second tanh layer on its way out."""
    layer = _Recurrence(b, op, gates=1, states=("hidden",), projects=True)

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        hidden = b.op("Tanh", layer.drive(b, states[0], *items))
        return [hidden], [hidden]

    last, (hidden,) = b.scan(layer.initial, layer.sequences, step)
    projected = b.dense(hidden, layer.blobs["output_weight"], layer.blobs["output_bias"], 2, transposed=True)
    return layer.tops(b, b.op("Tanh", projected), last)
