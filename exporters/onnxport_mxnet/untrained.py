"""Seeded weights for `--weights none`. A graph seldom stores their shapes, so they follow from how they are used."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnxport.graph import Array, Arrays, InvalidNode, Op, Unsupported, Walker, require_untrained
from onnxport_mxnet.inputs import declared_shape
from onnxport_mxnet.nodes import SAME_SHAPE, MxnetNode, NamedGraph
from onnxport_mxnet.ops.recurrent import parameter_shapes
from onnxport_mxnet.ops.table import is_channels_last
from onnxport_mxnet.weights import BATCH_NORMS, CONVOLUTIONS, DEFORMABLE

Shape = Sequence[int]
"""A size of 0 is not known. An empty one says nothing at all."""
_KEEP_SHAPE = ("Cast", "cast", "amp_cast", "BlockGrad", "_copy", "identity", "Dropout", "L2Normalization")
_KEEP_SIZE = ("Reshape", "reshape", "_np_reshape", "_npx_reshape", "Flatten", "flatten", "expand_dims")
_PRODUCTS = ("dot", "_np_dot", "_npi_dot", "_npi_matmul")


class Untrained:
    """Draws each weight when its shape is known. A node that reads only undrawn weights waits for its own reader."""

    def __init__(self, walker: Walker, graph: NamedGraph, names: Iterable[str]) -> None:
        self.drawn: Arrays = {}
        self._walker = walker
        self._shapes = {name: declared_shape(graph.variables[name]) or () for name in names}
        self._waiting: dict[str, tuple[MxnetNode, Callable[[], None]]] = {}
        for name, shape in list(self._shapes.items()):
            if shape and 0 not in shape:
                self._settle(name, shape)

    def is_open(self, name: str) -> bool:
        return name in self._shapes or name in self._waiting

    def supply(self, node: MxnetNode, convert: Callable[[], None]) -> None:
        """Give the node its weights and convert it, now or when its result is read."""
        if not any(map(self.is_open, node.inputs)):
            convert()
        elif node.type in (*_KEEP_SHAPE, *_KEEP_SIZE, "_rnn_param_concat") or node.type.endswith("_scalar"):
            self._waiting[node.outputs[0]] = node, convert
            self._walker.values[node.outputs[0]] = self._walker.b.unknown()
        else:
            self._settle_inputs(node)
            self.give_up(node.inputs)
            convert()

    def give_up(self, names: Iterable[str]) -> None:
        """These tensors are about to be read, so a weight that they still lack is never drawn."""
        pending, steps = list(names), []
        while pending:
            self._shapes.pop(name := pending.pop(), None)
            if waiting := self._waiting.pop(name, None):
                pending += waiting[0].inputs
                steps.append(waiting)
        for _, convert in sorted(steps, key=lambda step: step[0].index):
            convert()

    def _settle_inputs(self, node: MxnetNode) -> None:
        op = Op(node, [self._walker.values.get(name) or self._walker.b.unknown() for name in node.inputs])
        with contextlib.suppress(Unsupported, InvalidNode, IndexError):  # the conversion reports the cause
            if node.type == "RNN":
                self._settle_parts(node.inputs[1], [math.prod(s) for s in parameter_shapes(op, op.inputs[0].size(2))])
            for name, shape in zip(node.inputs, _input_shapes(op), strict=False):
                self._settle(name, shape)

    def _settle_parts(self, name: str, sizes: Sequence[int]) -> None:
        """Gluon joins the one vector of a recurrent layer from a weight for each of its parts."""
        node, _ = self._waiting.get(name, (None, None))
        if node and node.type == "_rnn_param_concat":
            for part, size in zip(node.inputs, sizes, strict=False):
                self._settle(part, [size])
        else:
            self._settle(name, [sum(sizes)])

    def _settle(self, name: str, wanted: Shape) -> None:
        """Draw the weight that `name` is, or is made from, so that `name` has this shape."""
        is_exact = True
        while name in self._waiting:
            node, _ = self._waiting[name]
            name, is_exact = node.inputs[0], is_exact and node.type not in (*_KEEP_SIZE, "_rnn_param_concat")
        declared = self._shapes.get(name)
        if not wanted or declared is None:
            return
        if is_exact and len(declared) in (0, len(wanted)):
            shape = [own or size for own, size in zip(declared or wanted, wanted, strict=True)]
        else:
            known = math.prod(size for size in declared if size)
            shape = [size or math.prod(wanted) // known for size in declared] if declared.count(0) == 1 else [0]
        if min(shape) > 0:
            self.drawn[name] = draw(name, shape)
            self._walker.values[name] = self._walker.b.const(self.drawn[name], name=name)
            del self._shapes[name]


def _input_shapes(op: Op) -> list[Shape]:
    """What an operator asks of each of its inputs."""
    if op.type in SAME_SHAPE:
        return [next((x.sizes() for x in op.inputs if x.known), [])] * 2
    x = op.inputs[0]
    if op.type in (*CONVOLUTIONS, *DEFORMABLE, "Deconvolution"):
        filters, groups, kernel = op.integer("num_filter"), max(op.integer("num_group", 1), 1), op.integers("kernel")
        if is_channels_last(op):
            weight = [filters, *kernel, x.size(-1) // groups]
        elif op.type == "Deconvolution":
            weight = [x.size(1), filters // groups, *kernel]
        else:
            weight = [filters, x.size(1) // groups, *kernel]
        return [*[[]] * DEFORMABLE.get(op.type, 1), weight, [filters]]
    if op.type in _PRODUCTS:
        width = x.size(0 if op.flag("transpose_a", False) else -1)
        return [[], [0, width] if op.flag("transpose_b", False) else [width, 0]]
    if op.type in (*BATCH_NORMS, "InstanceNorm", "LeakyReLU"):
        return [[], *[[x.size(op.integer("axis", 1))]] * 4]
    match op.type:
        case "FullyConnected":
            width = math.prod(x.sizes(1)) if op.flag("flatten", True) else x.size(-1)
            return [[], [op.integer("num_hidden"), width], [op.integer("num_hidden")]]
        case "Embedding" | "_contrib_SparseEmbedding":
            return [[], [op.integer("input_dim"), op.integer("output_dim")]]
        case "UpSampling":
            return [[], [x.size(1), 1, *[2 * op.integer("scale") - op.integer("scale") % 2] * 2]]
        case "LayerNorm":
            return [[], *[[x.size(op.integer("axis", -1))]] * 2]
        case "GroupNorm":
            return [[], *[[op.integer("num_groups", 1)]] * 2]
    return []


def draw(name: str, shape: Sequence[int]) -> Array:
    """Values at a scale that neither kills the signal nor lets it overflow. They depend only on the name and shape."""
    require_untrained(shape, f"the untrained weight {name!r}")
    noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) * 2 - 1
    if name.endswith(("gamma", "_var")):
        return 1 + noise / 4
    return noise * np.float32(math.sqrt(3 / max(math.prod(shape[1:]), 1)) if len(shape) > 1 else 0.1)
