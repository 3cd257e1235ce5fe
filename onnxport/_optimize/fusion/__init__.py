"""`--fuse`: ONNX Runtime's attention, rotary and normalisation operators in place of the nodes that spell them out.

The rewriters of ONNX Runtime and onnxscript match one exporter's spelling of the shapes around an attention, and find
none in what Transformers 5 gives. Here only the arithmetic is matched. What the reshaping in between does is read from
the values of one run, so any spelling will do. The result is then verified like any other rewrite.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from onnxport._base.problems import counted
from onnxport._base.specs import Arrays
from onnxport._optimize.fusion.attention import AttentionFuser, find_attentions, weighs_values
from onnxport._optimize.fusion.normalisation import find_normalisations, fuse_normalisation
from onnxport._optimize.fusion.probe import Probe
from onnxport._optimize.passes.network import Network

_LEAST_OPSET = 11


def fused(network: Network, feed: Arrays, scratch: Path) -> tuple[Network, list[str]]:
    """The fused network, and what was fused. No dynamic axis should be 0 or 1 in `feed`. Raises `OrtError`."""
    result = network.copy()
    attentions, normalisations = find_attentions(result.graph), find_normalisations(result.graph)
    if network.opset < _LEAST_OPSET or not (attentions or normalisations):
        return network, []
    watched = [x for found in attentions for x in found.watched] + [
        x for found in normalisations for x in found.watched
    ]
    probe = Probe(result, watched, feed, scratch)
    fuser = AttentionFuser(result, probe)
    counts = Counter(attention=sum(map(fuser.fuse, attentions)))
    counts["normalisation"] = sum(fuse_normalisation(result, found, probe) for found in normalisations)
    result.tidy()
    counts["rotary embedding"] = sum(node.op_type == "RotaryEmbedding" and node.domain != "" for node in result.graph)
    return result, [counted(count, kind) for kind, count in counts.items() if count]


def count_unfused(network: Network) -> int:
    """The attentions that are still spelt out, in subgraphs too."""
    return sum(node.op_type == "Softmax" and weighs_values(node) for node in network.graph.all_nodes())
