"""Finding where the queries, keys and values of an attention were before they were split into heads."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxport._base.specs import Array
from onnxport._optimize.fusion.probe import COPYING, Probe, both_ways, is_same, maker, operands
from onnxport._optimize.passes.network import ORT_DOMAIN, Network

LAYOUT = (*COPYING, "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand", "Tile", "Flatten")
SWAP_MIDDLE = [0, 2, 1, 3]
_MOST_NEARBY = 64


def nearby(value: ir.Value) -> list[ir.Value]:
    """The tensors that `Heads` may look at behind this one."""
    found = [value]
    for current in found:
        node = current.producer()
        if node and node.op_type in (*LAYOUT, "Mul", "Div", "Add", "Concat") and len(found) < _MOST_NEARBY:
            found += [x for x in operands(node)[: 1 if node.op_type in LAYOUT else None] if x not in found]
    return found


def joined(heads: Array) -> Array:
    """[batch, heads, steps, size] as [batch, steps, heads * size]."""
    return heads.transpose(SWAP_MIDDLE).reshape(len(heads), heads.shape[2], -1)


@dataclass
class Heads:
    network: Network
    probe: Probe
    _tables: dict[tuple[ir.Value, ir.Value], list[ir.Value]] = field(default_factory=dict)

    def sources(self, value: ir.Value) -> list[tuple[ir.Value, float]]:
        """The tensors of which this one is only a rearrangement times a factor, the farthest first."""
        found = [(value, 1.0)]
        while (node := found[0][0].producer()) and not node.domain:
            source, factor = node.inputs[0], 1.0
            if node.op_type in ("Mul", "Div"):
                pairs = [(x, self.probe.number(y)) for x, y in both_ways(node)[: 1 + (node.op_type == "Mul")]]
                source, factor = next(((x, number) for x, number in pairs if number), (None, 1.0))
            elif node.op_type not in LAYOUT:
                break
            if source is None:
                break
            found.insert(0, (source, found[0][1] * (1 / factor if node.op_type == "Div" else factor)))
        return found

    def unsplit(self, value: ir.Value, heads: Array) -> ir.Value | None:
        """A tensor [batch, steps, heads * size] that holds the same, if the graph has one before any rotation.

        `heads` are the values of `value`, as [batch, heads, steps, size].
        """
        wanted, sources = joined(heads), [source for source, factor in self.sources(value) if factor == 1]
        if same := next((source for source in sources if is_same(self.probe[source], wanted)), None):
            return same
        return self._rotated(sources[0]) if is_same(self.probe[sources[0]], heads) else None

    def join(self, value: ir.Value) -> ir.Value:
        """Like `unsplit`, with new nodes where that finds nothing."""
        network, heads = self.network, self.probe[value]
        if found := self.unsplit(value, heads):
            return found
        moved = network.add_node("Transpose", [value], f"{value.name}_by_step", perm=SWAP_MIDDLE)
        sizes = network.add_sizes([0, 0, heads.shape[1] * heads.shape[3]])
        return network.add_node("Reshape", [moved, sizes], f"{value.name}_joined")

    def _rotated(self, value: ir.Value) -> ir.Value | None:
        """A rotary embedding is x * cos + turned(x) * sin, where turning swaps the halves of a head and negates one."""
        if not (total := maker(value, "Add")):
            return None
        for straight, turned in ([maker(x, "Mul") for x in pair] for pair in both_ways(total)):
            for x, cos in both_ways(straight) if straight and turned else ():
                for other, sin in both_ways(turned) if turned else ():
                    if self._is_rotation(*(self.probe[part] for part in (x, other, cos, sin))):
                        return self._rotation(x, cos, sin)
        return None

    @staticmethod
    def _is_rotation(x: Array, turned: Array, cos: Array, sin: Array) -> bool:
        if x.ndim != 4 or x.shape[3] % 2 or cos.shape != sin.shape or cos.shape[-2:] != x.shape[2:]:
            return False
        is_alike_for_heads = cos.shape[-3:-2] in ((), (1,))
        has_equal_halves = all(np.array_equal(table, np.roll(table, x.shape[3] // 2, -1)) for table in (cos, sin))
        first, second = np.split(x, 2, 3)
        return is_alike_for_heads and has_equal_halves and is_same(turned, np.concatenate([-second, first], 3))

    def _rotation(self, x: ir.Value, cos: ir.Value, sin: ir.Value) -> ir.Value:
        source, shape = self.join(x), self.probe[x].shape
        if (cos, sin) not in self._tables:
            self._tables[cos, sin] = self._lookup_tables(source, cos, sin, shape[3])
        inputs, name = [source, *self._tables[cos, sin]], f"{x.name}_rotated"
        attributes = {"num_heads": shape[1], "rotary_embedding_dim": shape[3]}
        return self.network.add("RotaryEmbedding", inputs, name, domain=ORT_DOMAIN, attributes=attributes).outputs[0]

    def _lookup_tables(self, source: ir.Value, cos: ir.Value, sin: ir.Value, size: int) -> list[ir.Value]:
        """The operator looks angles up by position. It gets the model's own for this run, a row for each token.

        So every way of scaling the angles is kept, and no longest position is built in.
        """
        network, name = self.network, str(cos.name)
        sizes, add = network.add_sizes, network.add_node
        tables = []
        for table in (cos, sin):
            rows = add("Reshape", [table, sizes([-1, size])], f"{table.name}_rows")
            tables.append(add("Slice", [rows, sizes([0]), sizes([size // 2]), sizes([1])], f"{table.name}_half"))
        zero, one = (network.add_constant(f"{name}_{n}", np.array(n, np.int64)) for n in (0, 1))
        count = add("Gather", [add("Shape", [tables[0]], f"{name}_shape"), zero], f"{name}_count")
        tokens = add("Slice", [add("Shape", [source], f"{name}_input"), sizes([0]), sizes([2])], f"{name}_tokens")
        by_text = add("Concat", [sizes([-1]), add("Gather", [tokens, sizes([1])], f"{name}_steps")], name, axis=0)
        places = add("Reshape", [add("Range", [zero, count, one], f"{name}_range"), by_text], f"{name}_places")
        return [add("Expand", [places, tokens], f"{name}_positions"), *tables]
