"""One pass over the nodes that the outputs need, and over the bodies of their loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxport.graph import Value, Walker
from onnxport_mxnet.nodes import Body, MxnetNode, flattened
from onnxport_mxnet.noise import Noise
from onnxport_mxnet.ops.creation import has_open_size
from onnxport_mxnet.ops.table import Context
from onnxport_mxnet.untrained import Untrained


class Walk:
    def __init__(
        self, walker: Walker, nodes: Sequence[MxnetNode], untrained: Untrained, noise: Noise, *, is_numpy: bool
    ) -> None:
        self._walker, self._untrained, self._noise = walker, untrained, noise
        self._context = Context(any(map(has_open_size, flattened(nodes))), is_numpy, self._convert_body, noise)

    def convert(self, node: MxnetNode, position: int = -1) -> None:
        if node.body:  # the body reads the other inputs itself, and so decides the shapes of the weights among them
            count = len(node.body.parameters)
            around = [name for name in node.inputs[count:] if not self._untrained.is_open(name)]
            node = replace(node, inputs=[*node.inputs[:count], *around])
        self._untrained.supply(node, lambda: self._walker.convert(node, position, self._context))

    def _convert_body(self, body: Body, parameters: Sequence[Value]) -> list[Value]:
        self._walker.values |= zip(body.parameters, parameters, strict=True)
        self._noise.loops += 1
        for node in body.nodes:
            self.convert(node)
        self._untrained.give_up(body.results)
        self._noise.loops -= 1
        return [self._walker.values[name] for name in body.results]
