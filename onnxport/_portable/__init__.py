"""`--portable`: rewriting an opset-9 model into what the runtimes of 2018 read correctly.

The graph is replayed into a builder. On the way, what is constant is folded, and each node that has a rule is replaced.
What remains out of those runtimes' reach is reported. docs/runtimes.md says which runtime needs each rule.
"""

from __future__ import annotations

import onnx

from onnxport._base.problems import Problem
from onnxport._base.specs import Arrays

PORTABLE_OPSET = 9


def make_portable(model: onnx.ModelProto, weights: Arrays) -> tuple[Arrays, list[Problem]]:
    """Rewrite `model` in place. Returns its new weights, and a warning for each thing that could not be rewritten."""
    from onnxport._portable.replay import rewrite  # most exports never need it

    result = rewrite(model.graph, weights, PORTABLE_OPSET)
    model.ir_version = 3
    return result
