"""`_foreach`, which runs its subgraph once for each step of some sequences, and carries states from step to step."""

from __future__ import annotations

from onnxport.graph import Builder, InvalidNode, Op, Unsupported, Value
from onnxport_mxnet.nodes import MxnetNode
from onnxport_mxnet.ops.table import Context, at_least_1d, ops, require_same_shapes, stretched


@ops.register("_foreach")
def for_each(b: Builder, op: Op) -> list[Value]:
    """Becomes a Scan, over any number of steps."""
    op.ignore("in_state_locs", "remain_locs", "num_outputs")
    count, stacked, context = len(op.integers("in_data_locs")), op.integer("num_out_data"), op.context(Context)
    body = op.node.body if isinstance(op.node, MxnetNode) else None
    if body is None or not count or stacked < 0 or len(body.results) - stacked != len(body.parameters) - count:
        raise InvalidNode("its settings do not fit its inputs and its subgraph")
    sequences, states = op.inputs[:count], op.inputs[count : len(body.parameters)]
    following: list[Value] = []

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = context.convert_body(body, [*(at_least_1d(b, item) for item in items), *states])
        if not all(result.known for result in results):
            raise Unsupported("its body does not convert")
        following[:] = results[stacked:]
        return following, results[:stacked]

    if len({size for x in sequences if isinstance(size := x.shape[x.axis(0)], int)}) > 1:
        raise InvalidNode(f"its sequences {' and '.join(map(str, sequences[:4]))} differ in length")
    last, outputs = b.scan(states, sequences, step)
    shapes = [require_same_shapes(op, pair) for pair in zip(following, states, strict=True)]
    if any(state.shape != tuple(shape) and 1 in state.shape for state, shape in zip(states, shapes, strict=True)):
        # A first state had an open size, which the body has now settled.
        last, outputs = b.scan(
            [stretched(b, op, pair)[1] for pair in zip(following, states, strict=True)], sequences, step
        )
    return [*outputs, *last]
