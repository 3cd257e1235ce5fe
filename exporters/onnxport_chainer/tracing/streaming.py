"""A model whose result depends on its earlier calls. What its links keep becomes inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxport._base.specs import concrete
from onnxport._inputs.made_up import made_up_feed
from onnxport._verify.measure import relative_error
from onnxport.graph import Dim
from onnxport.plugin import Job, OnnxportError, TensorSpec
from onnxport_chainer.child.client import Session
from onnxport_chainer.child.replies import Recorded

_CALLS, _NOISE = 3, 1e-5


def state_specs(states: Mapping[str, str], runs: Sequence[tuple[Mapping[str, int], Recorded]]) -> list[TensorSpec]:
    """`states` has each state's type, and `runs` the traces with their sizes. Empty if a shape cannot be described."""
    specs = []
    for name, dtype in states.items():
        shape: list[Dim] = []
        for found in zip(*(trace["shapes"][trace["names"][name]] for _, trace in runs), strict=False):
            axes = (axis for axis in runs[0][0] if found == tuple(sizes[axis] for sizes, _ in runs))
            if (dim := found[0] if len(set(found)) == 1 else next(axes, None)) is None:
                return []
            shape.append(dim)
        specs.append(TensorSpec(name, tuple(shape), dtype))
    return specs


def carrying(job: Job, inputs: Sequence[TensorSpec], outputs: Sequence[str], states: Sequence[TensorSpec]) -> Job:
    """The job that a user would write to carry the state."""
    following = [f"{spec.name}_out" for spec in states]
    return replace(job, inputs=[*inputs, *states], outputs=list(dict.fromkeys([*outputs, *following])))


def starts_from_zeros(plain: Session, carried: Session, count: int, sizes: Mapping[str, int]) -> bool:
    """Whether passing on the last `count` inputs, from zeros, gives what the model gives in successive calls."""
    job, rng = carried.job, np.random.default_rng(0)
    own, states = job.inputs[:-count], job.inputs[-count:]
    feeds = [list(made_up_feed(own, sizes, rng).values()) for _ in range(_CALLS)]
    following = [f"{spec.name}_out" for spec in states]
    outputs = [name for name in job.outputs if name not in following]
    state = [np.zeros(concrete(spec, sizes), spec.dtype) for spec in states]
    try:
        for feed, want in zip(feeds, plain.ask("stream", feeds=feeds, keep=outputs)["calls"], strict=True):
            got = carried.ask("run", feed=[*feed, *state], keep=[*outputs, *following])["arrays"]
            if any(array is None for array in got) or any(
                relative_error(a, b) > _NOISE for a, b in zip(got, want, strict=False)
            ):
                return False
            state = got[-count:]
    except OnnxportError:
        return False
    return True
