"""The graph that both file formats are lowered to. It uses v2's operators and attributes, with blocks inlined.

Tensors are known by uid. Shapes of inputs and constants are in NumPy's order; attributes keep CNTK's, the reverse.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.graph import Array, SourceNode
from onnxport.plugin import InvalidError

Axis = int | str
"""A static axis in CNTK's order, or one of the words below. A sequence axis is `SEQUENCE` and then its name."""
NO_AXIS = ""
BATCH_AXIS = "batch"
SEQUENCE = "sequence "
ALL_STATIC_AXES = "all static axes"
ALL_AXES = "all axes"
END_AXIS = "end"

DATA_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("float32"), 2: np.dtype("float64"), 4: np.dtype("float16")}
DELAYS = ("PastValue", "FutureValue")
IDENTITIES = ("NoOp", "Dropout", "Pass", "StopGradient")
NOISE = "RandomDistribution"
USER_FUNCTION = "UserDefinedFunction"
LOSSES = (
    *("ClassBasedCrossEntropyWithSoftmax", "ClassificationError", "CRF", "CrossEntropy", "CrossEntropyWithSoftmax"),
    *("DummyCriterion", "EditDistanceError", "ForwardBackward", "LambdaRank", "LatticeSequenceWithSoftmax"),
    *("Logistic", "MatrixL1Reg", "MatrixL2Reg", "NCEBasedCrossEntropyWithSoftmax", "NDCG", "SequenceWithSoftmax"),
    "SquaredError",
)


def is_sequence(axis: object) -> bool:
    return isinstance(axis, str) and axis.startswith(SEQUENCE)


@dataclass(frozen=True)
class Input:
    shape: tuple[int | None, ...] | None
    """Without the dynamic axes. A size of None is a free dimension. A placeholder may have no shape at all."""
    dtype: np.dtype[Any]
    axis: str
    """Its outermost dynamic axis. A sequence axis implies a batch axis."""
    sparse: bool
    is_placeholder: bool = False
    is_axis_assumed: bool = False
    """The file names no dynamic axes for this placeholder, so it has been given a sequence axis of its own."""
    keeps_sequence: bool = False
    """The user asked for its sequence axis, which therefore stays even if it is idle."""


@dataclass(frozen=True, slots=True)
class Variable:
    """A tensor as CNTK's user sees it. A block's output is a second variable for a tensor made inside the block."""

    uid: str
    name: str
    tensor: str
    hidden: bool = False
    """Inside a block, where CNTK cannot evaluate it."""


@dataclass
class Network:
    file: Path
    format: str
    inputs: dict[str, Input] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    nodes: list[SourceNode] = field(default_factory=list)
    """In no particular order."""
    variables: dict[str, Variable] = field(default_factory=dict)
    outputs: list[Variable] = field(default_factory=list)
    losses: dict[str, list[str]] = field(default_factory=dict)
    """Tensors that the file marks as a loss or metric, with the operands that each compares if it says which."""
    distances: set[str] = field(default_factory=set)
    """Those of the losses that only measure how far two tensors are apart, sample by sample."""
    unlisted: list[Variable] = field(default_factory=list)
    """Results that nothing reads and that a v1 file does not name as outputs."""
    user_functions: set[str] = field(default_factory=set)
    """The types of the nodes whose code is the author's own. Each has the name of its class in it."""

    def damaged(self, cause: str) -> InvalidError:
        return InvalidError(
            "corrupt_file", f"the model is damaged: {cause}. Download or save it again.", file=self.file
        )

    @cached_property
    def producers(self) -> dict[str, SourceNode]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[SourceNode]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return dict(readers)

    def upstream(self, tensors: Iterable[str]) -> set[str]:
        """These tensors and all that they are computed from."""
        return reach(tensors, lambda tensor: self.producers[tensor].inputs if tensor in self.producers else ())

    def downstream(self, tensors: Iterable[str], stop: Callable[[SourceNode], bool] = lambda node: False) -> set[str]:
        """These tensors and all that are computed from them, short of the nodes at which to `stop`."""

        def following(tensor: str) -> list[str]:
            return [output for node in self.readers.get(tensor, ()) if not stop(node) for output in node.outputs]

        return reach(tensors, following)

    def require_whole(self) -> None:
        """Every tensor that is read is defined, and only once."""
        leaves = [*self.inputs, *self.constants]
        defined = {*leaves, *self.producers}
        if len(defined) != len(leaves) + sum(len(node.outputs) for node in self.nodes):
            raise self.damaged("two variables have the same uid")
        for tensor in [*self.readers, *(output.tensor for output in self.outputs)]:
            if tensor not in defined:
                raise self.damaged(f"{tensor!r} is used, but is no input, parameter or result")
        if not self.outputs:
            raise self.damaged("it has no outputs")


def reach(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        for tensor in neighbours(pending.pop()):
            if tensor not in found:
                found.add(tensor)
                pending.append(tensor)
    return found


def axes_of(node: SourceNode) -> list[Any]:
    """The axes that a node names, of which there may be one or several."""
    axes = node.attributes.get("axisVec", node.attributes.get("axis", []))
    return axes if isinstance(axes, list) else [axes]


def reduces_batch(node: SourceNode) -> bool:
    if node.type == "ReduceElements":
        return any(axis in (ALL_AXES, BATCH_AXIS) for axis in axes_of(node))
    return node.type == "SumAll"


def has_relative_regions(node: SourceNode) -> bool:
    """CNTK 2.1 changed regions from shares of the image to pixels, and began to store their scale."""
    return node.type == "ROIPooling" and "spatialScale" not in node.attributes
