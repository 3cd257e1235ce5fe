"""Chainer as the reference, and test inputs that suit a traced model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnxport._base.specs import concrete, example_sizes
from onnxport._inputs.sizes import sizes_in
from onnxport.graph import Array, Arrays, needed
from onnxport.plugin import OnnxportError, Reference, ReferenceFailed, Role, TensorSpec
from onnxport_chainer.child.client import Session
from onnxport_chainer.tracing.merging import Graph


class ChainerReference(Reference):
    """`tensors` gives the traced tensor and the description of each inner ONNX tensor."""

    def __init__(self, session: Session, inputs: Sequence[TensorSpec], tensors: Mapping[str, tuple[str, str]]) -> None:
        self.name = f"Chainer {session.version}"
        self.layers = {name: description for name, (_, description) in tensors.items()}
        self._session, self._inputs, self._tensors = session, inputs, tensors

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [self._run_one(feed, names) for feed in feeds]

    def close(self) -> None:
        self._session.close()

    def _run_one(self, feed: Arrays, names: Sequence[str]) -> Arrays:
        """Outputs are asked for by name. Inner tensors go by number, and may be missing."""
        keep = [self._tensors[name][0] if name in self._tensors else name for name in names]
        try:
            arrays = self._session.ask("run", feed=self._complete(feed), keep=keep)["arrays"]
        except OnnxportError as error:
            if error.problems[0].code in ("input_changed", "write_refused"):
                raise
            raise ReferenceFailed(error.cause) from None
        if any(array is None and name == asked for name, asked, array in zip(names, keep, arrays, strict=True)):
            raise ReferenceFailed("it stopped before it had computed the outputs")
        return {name: array for name, array in zip(names, arrays, strict=True) if array is not None}

    def _complete(self, feed: Arrays) -> list[Array]:
        """The model also takes the inputs that no output needs, and that the ONNX model therefore lacks."""
        given = sizes_in(feed, [spec for spec in self._inputs if spec.name in feed])
        sizes = example_sizes(self._inputs, {**self._session.job.dims, **given})
        return [
            feed[spec.name] if spec.name in feed else np.zeros(concrete(spec, sizes), spec.dtype)
            for spec in self._inputs
        ]


def roles_of(graph: Graph) -> dict[str, Role]:
    """Word indices come from the whole vocabulary, and regions lie in the first image."""
    roles: dict[str, Role] = {}
    tables = {node.inputs[0]: node.inputs[1] for node in graph.nodes if node.type == "EmbedIDFunction"}
    if tables:
        words = min(int(graph.sizes.shapes[table][0]) for table in tables.values())
        roles = dict.fromkeys(needed(graph.nodes, tables)[1], Role("index", words))
    for node in graph.nodes:
        if node.type.startswith("ROI"):
            sides = [size if isinstance(size, int) else min(size.values) for size in graph.sizes.shapes[node.inputs[0]]]
            roles[node.inputs[1]] = Role("boxes", max(min(sides[2:]) - 1, 0.5) / node.attributes["spatial_scale"])
            roles |= dict.fromkeys(node.inputs[2:], Role("index", 1))
    return {name: roles[tensor] for name, tensor in graph.inputs.items() if tensor in roles}
