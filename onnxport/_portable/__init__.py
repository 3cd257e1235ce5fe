"""`--portable`: rewriting an opset-9 model into what the runtimes of 2018 read correctly.

The graph is replayed into a builder. On the way, what is constant is folded, and each node that has a rule is replaced.
What remains out of those runtimes' reach is reported. docs/runtimes.md says which runtime needs each rule.
"""

from __future__ import annotations

from onnxport._base.job import Job
from onnxport._exporting.contract import Conversion

PORTABLE_OPSET = 9


def make_portable(conversion: Conversion, job: Job) -> None:
    """Rewrite `conversion.model` and `conversion.weights` in place."""
    from onnxport._portable.replay import rewrite  # most exports never need it

    for obstacle in rewrite(conversion, PORTABLE_OPSET):
        if obstacle not in job.warnings:
            job.warnings.append(obstacle)
    conversion.model.ir_version = 3
