"""Fusing softmax(queries * keys * scale + mask) * values into MultiHeadAttention, together with its cache.

The operator gets the model's own mask as its bias, so padding on either side, windows and position biases keep their
meaning. GroupQueryAttention would build in a causal mask and padding on the right. Where several query heads share
their keys, they are laid out as further steps of one head instead, which spares copying the keys.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._optimize.fusion import masks
from onnxport._optimize.fusion.heads import LAYOUT, SWAP_MIDDLE, Heads, joined, nearby
from onnxport._optimize.fusion.probe import COPYING, Probe, is_same, maker, operands, readers
from onnxport._optimize.passes.network import ORT_DOMAIN, Network

_PASSING = (*COPYING, "Flatten")
"""onnx's converter flattens the scores for a softmax of opset 12, and reshapes its result."""
_SCORING = {"Add": (0, 1), "Mul": (0, 1), "Div": (0,), "Where": (1, 2), **dict.fromkeys(_PASSING, (0,))}
"""The operators between the product and the softmax, with the inputs at which they may take the scores."""
_IN_NUMPY: dict[str, Callable[..., Array]] = {"Add": np.add, "Mul": np.multiply, "Div": np.divide, "Where": np.where}
_MOST_STEPS = 8
Step = tuple[ir.Node, int]


@dataclass(frozen=True)
class Attention:
    scores: ir.Node
    steps: list[Step]
    """From the scores to the softmax."""
    context: ir.Node
    is_guarded: bool
    """Whether a row whose keys are all masked gives zeros, as in PyTorch's scaled_dot_product_attention."""

    @property
    def results(self) -> list[ir.Value]:
        """The context, and its rearrangements."""
        found = [self.context.outputs[0]]
        while node := next((x for x in readers(found[-1], *LAYOUT) if x.inputs[0] is found[-1]), None):
            found.append(node.outputs[0])
        return found

    @property
    def watched(self) -> list[ir.Value]:
        others = [value for node, at in self.steps for value in operands(node) if value is not node.inputs[at]]
        parts = [*operands(self.scores), operands(self.context)[1]]
        return [*others, *self.results, *(value for part in parts for value in nearby(part))]


def find_attentions(graph: ir.Graph) -> list[Attention]:
    found = []
    for softmax in (node for node in graph if node.op_type == "Softmax" and not node.domain):
        last = next(readers(softmax.outputs[0], "Reshape"), softmax) if maker(softmax.inputs[0], "Flatten") else softmax
        guard = next((node for node in readers(last.outputs[0], "Where") if maker(node.inputs[0], "IsNaN")), None)
        context = next(readers((guard or last).outputs[0], "MatMul"), None)
        path = _path_from_scores(softmax.inputs[0], _MOST_STEPS)
        if path and context and maker(context.inputs[0], "Softmax", "Reshape", "Where") is (guard or last):
            found.append(Attention(*path, context, bool(guard)))
    return found


def weighs_values(node: ir.Node, most: int = 4) -> bool:
    """Whether a softmax's result soon multiplies a computed tensor, as in an attention of any form."""
    for reader in node.outputs[0].consumers() if most else ():
        if reader.op_type in ("MatMul", "Einsum"):
            if all(operand.const_value is None for operand in operands(reader)):
                return True
        elif reader.op_type in (*LAYOUT, "Where", "Mul") and weighs_values(reader, most - 1):
            return True
    return False


def _path_from_scores(value: ir.Value | None, most: int) -> tuple[ir.Node, list[Step]] | None:
    if not (value and most and (node := value.producer())) or node.domain:
        return None
    if node.op_type == "MatMul":
        return None if any(operand.const_value is not None for operand in operands(node)) else (node, [])
    for position in _SCORING.get(node.op_type, ()):
        if path := _path_from_scores(node.inputs[position], most - 1):
            return path[0], [*path[1], (node, position)]
    return None


class AttentionFuser:
    def __init__(self, network: Network, probe: Probe) -> None:
        self._network, self._probe, self._heads = network, probe, Heads(network, probe)
        self._biases: dict[tuple[object, ...], ir.Value] = {}

    def fuse(self, found: Attention) -> bool:
        """Whether it was fused. If not, the nodes that were added are unused."""
        network, probe, heads = self._network, self._probe, self._heads
        (query, key), value = operands(found.scores), operands(found.context)[1]
        if any(probe[x].ndim != 4 or probe[x].shape[:2] != probe[query].shape[:2] for x in (query, key, value)):
            return False
        queries = next(((x, f) for x, f in heads.sources(query) if is_same(probe[x] * f, probe[query])), None)
        keys, values = self._shared(key, probe[key].swapaxes(2, 3)), self._shared(value, probe[value])
        if not (queries and (scoring := self._scoring(found))) or values.factor != 1:
            return False
        (scale, bias, mask), (_, count, _, size) = scoring, probe[query].shape
        shared, value_size = keys.heads.shape[1], values.heads.shape[3]
        if not self._computes(found, scale, mask) or shared != values.heads.shape[1]:
            return False
        group, is_guarded = count // shared, found.is_guarded and bias is not None
        is_by_head = mask.shape[-3:-2] not in ((), (1,))
        if mask.shape[-1:] not in ((), probe[key].shape[3:]) or (is_by_head and (group > 1 or is_guarded)):
            return False
        if (inputs := self._keys_and_values(keys, values)) is None:
            return False
        source, alike = heads.join(queries[0]), (bias, probe[query].shape[2], group, is_guarded)
        if bias and alike not in self._biases:  # layers with the same mask share it
            self._biases[alike] = masks.rows_of(network, bias, source, group, is_guarded=is_guarded)
        if group > 1:
            source = self._regrouped(source, [0, 0, shared, group, size], [0, -1, shared * size])
        node = network.add(
            "MultiHeadAttention",
            [source, *inputs[0], None, None, self._biases.get(alike), *inputs[1]],
            f"{found.context.outputs[0].name}_fused",
            1 + len(inputs[1]),
            domain=ORT_DOMAIN,
            attributes={"num_heads": shared, "scale": scale * queries[1] * keys.factor},
        )
        result = node.outputs[0]
        if group > 1:
            result = self._regrouped(result, [0, -1, group, shared, value_size], [0, 0, count * value_size])
        self._substitute_context(found, masks.guarded(network, result, bias) if bias and is_guarded else result)
        for old, new in zip((keys.source, values.source), node.outputs[1:], strict=False):
            self._substitute_cache(old, new)
        return True

    def _shared(self, value: ir.Value, heads: Array) -> _Shared:
        """Keys or values before they were repeated for the query heads that share them."""
        for source, factor in self._heads.sources(value):
            own = self._probe[source]
            if own.ndim == 4 and own.size and is_same(own.repeat(heads.shape[1] // own.shape[1], 1) * factor, heads):
                return _Shared(source, own, factor, is_by_head=True)
        shape = self._probe[value].shape
        source, factor = next((x, f) for x, f in self._heads.sources(value) if self._probe[x].shape == shape)
        return _Shared(source, heads / np.float32(factor), factor, is_by_head=False)

    def _keys_and_values(self, *both: _Shared) -> tuple[list[ir.Value], list[ir.Value]] | None:
        """The operator's two inputs, and the pasts that it appends them to."""
        joins = [each.source.producer() for each in both if each.is_by_head]
        appends = [
            operands(x) for x in joins if x and x.op_type == "Concat" and x.attributes.get_int("axis") in (2, -2)
        ]
        if [len(parts) for parts in appends] == [2, 2] and all(parts[0].is_graph_input() for parts in appends):
            return [self._heads.join(new) for _, new in appends], [past for past, _ in appends]
        found = [self._heads.unsplit(each.source, each.heads) for each in both]
        if not all(found) and all(each.is_by_head for each in both):  # the operator takes that layout too
            return [each.source for each in both], []
        return ([value for value in found if value], []) if all(found) else None

    def _scoring(self, found: Attention) -> tuple[float, ir.Value | None, Array] | None:
        """The scale, and the bias with its values. The bias is what the steps would make of scores that are 0."""
        network, probe = self._network, self._probe
        scale, bias, mask = 1.0, None, np.zeros((), np.float32)
        for node, position in (step for step in found.steps if step[0].op_type not in _PASSING):
            others = [value for index, value in enumerate(operands(node)) if index != position]
            arrays = [mask if index == position else probe[value] for index, value in enumerate(node.inputs)]
            if node.op_type in ("Mul", "Div"):
                if not (factor := probe.number(others[0])):
                    return None
                scale *= factor if node.op_type == "Mul" else 1 / factor
            with np.errstate(over="ignore"):
                mask = _IN_NUMPY[node.op_type](*arrays)
            if bias is None and node.op_type != "Where":
                bias = others[0] if node.op_type == "Add" else None
                continue
            start = bias or network.add_constant("no_bias", np.zeros((), np.float32))
            inputs = [start if index == position else value for index, value in enumerate(node.inputs)]
            bias = network.add_node(node.op_type, inputs, f"{node.outputs[0].name}_bias")
        return scale, bias, mask if bias else np.zeros((), np.float32)

    def _computes(self, found: Attention, scale: float, mask: Array) -> bool:
        """Whether the nodes really gave what the operator will."""
        query, key, value = (self._probe[x] for x in (*operands(found.scores), operands(found.context)[1]))
        got, last = self._probe[found.context.outputs[0]], np.s_[..., -8:, :]
        if mask.ndim > 4 or got.shape[:3] != query.shape[:3]:
            return False
        scores = query[last] @ key * np.float32(scale) + np.maximum(np.atleast_2d(mask)[last], masks.LOWEST)
        is_open = np.atleast_2d(mask)[last].max(-1, keepdims=True) > -np.inf
        weights = np.exp(scores - scores.max(3, keepdims=True))
        wanted = weights / weights.sum(3, keepdims=True) @ value * is_open
        return got.dtype == np.float32 and bool(np.allclose(got[last], wanted, atol=1e-3 * np.abs(wanted).max()))

    def _regrouped(self, value: ir.Value, levels: list[int], shape: list[int]) -> ir.Value:
        """Swap the two levels in which the heads are numbered."""
        add, sizes, name = self._network.add_node, self._network.add_sizes, f"{value.name}_regrouped"
        swapped = add("Transpose", [add("Reshape", [value, sizes(levels)], name)], name, perm=[0, 1, 3, 2, 4])
        return add("Reshape", [swapped, sizes(shape)], name)

    def _substitute_context(self, found: Attention, result: ir.Value) -> None:
        """The context itself is made from the result too, for the nodes that still read it or its shape."""
        network, context = self._network, found.context.outputs[0]
        heads = self._probe[context]
        same = next((x for x in found.results[::-1] if is_same(self._probe[x], joined(heads))), None)
        split = network.add_node("Reshape", [result, network.add_sizes([0, 0, *heads.shape[1::2]])], "by_head")
        made = network.add_node("Transpose", [split], "context", perm=SWAP_MIDDLE)
        for old, new in [(context, made), *([(same, result)] if same else [])]:
            network.substitute(old, new)
            self._probe.note(new, old)

    def _substitute_cache(self, old: ir.Value, new: ir.Value) -> None:
        """What reads only its shape may lie before the attention, and so keeps the old tensor."""
        early = [use for use in old.uses() if use.node.op_type == "Shape"]
        self._network.substitute(old, new)
        self._probe.note(new, old)
        for node, position in early:
            node.replace_input_with(position, old)


@dataclass(frozen=True)
class _Shared:
    source: ir.Value
    heads: Array
    """Its values as [batch, heads, steps, size]."""
    factor: float
    """By which it is multiplied on its way to the product."""
    is_by_head: bool
    """Whether `source` itself has that layout."""
