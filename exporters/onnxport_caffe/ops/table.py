"""The registry, and what converters of every family share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxport.graph import Array, Builder, Dim, InvalidNode, Message, Op, Registry, Unsupported, Value, require_size
from onnxport.plugin import Job, UsageError
from onnxport_caffe.forks import MISFIT
from onnxport_caffe.reader import Layer
from onnxport_caffe.states import States
from onnxport_caffe.weights import Weights

ops = Registry(
    harmless=(
        *("param", "blobs", "phase", "engine", "strict_dim"),
        *("cudnn_math_override", "cudnn_convolution_algo_seeker", "conv_algos_override"),
        *("filler", "weight_filler", "bias_filler", "scale_filler", "shift_filler", "slope_filler"),
    )
)


@dataclass
class Context:
    """What all converters of one model share."""

    job: Job
    weights: Weights
    unasked_batch: bool
    """The batch was made dynamic on trial. A layer that objects raises `InvalidNode`, and it is fixed again."""
    states: States = field(default_factory=States)
    questions: list[UsageError] = field(default_factory=list)
    """What a converter could not decide. It goes on with one reading, and the export then stops to ask."""

    def __copy__(self) -> Context:
        """A converter that runs on guessed shapes gets a copy, and must not claim the real weights."""
        return Context(self.job, Weights({}, []), False)


def block_of(op: Op) -> Message:
    """The layer's block of the prototxt."""
    assert isinstance(op.node, Layer)
    return op.node.block


def reading_of(op: Op) -> dict[str, Any]:
    """What was decided where forks disagree. A converter adds what it decides itself."""
    assert isinstance(op.node, Layer)
    return op.node.reading


def saved_blobs(op: Op) -> list[Array] | None:
    assert isinstance(op.node, Layer)
    return op.context(Context).weights.saved_for(op.node)


def learned(b: Builder, op: Op, **shapes: Sequence[int] | None) -> dict[str, Value]:
    """The layer's blobs, asked for in Caffe's order. A blob whose shape is None does not exist."""
    wanted = {role: shape for role, shape in shapes.items() if shape is not None}
    return op.context(Context).weights.take(b, op, block_of(op), wanted)


def choice(op: Op, key: str, words: Sequence[str], default: str, first: int = 0) -> str:
    """An enum, which may be written as its number. `words` are numbered from `first`."""
    word = op.text(key, default)
    word = {str(number): name for number, name in enumerate(words, first)}.get(word, word)
    if word not in words:
        raise Unsupported(f"no conversion for {key}: {word}")
    return word


def in_training(op: Op) -> bool:
    """A layer's own `phase` overrides the network's."""
    return choice(op, "phase", ("TRAIN", "TEST"), "TEST") == "TRAIN"


def require_same(first: Sequence[Dim], second: Sequence[Dim], op: Op) -> None:
    """Caffe never broadcasts. A size that is only found at run time may turn out to be any other."""

    def agree(one: Dim, other: Dim) -> bool:
        both_named = isinstance(one, str) and isinstance(other, str)
        return one == other or both_named or str(one).startswith("?") or str(other).startswith("?")

    if len(first) != len(second) or not all(map(agree, first, second)):
        raise InvalidNode(f"its inputs {MISFIT}: {', '.join(map(str, op.inputs[:8]))}")


def image(op: Op) -> Value:
    """The first input, which must be (batch, channels, height, width)."""
    x = op.inputs[0]
    if x.rank != 4:
        raise InvalidNode(f"it needs an input with four axes, not {x}")
    return x


def with_four_axes(b: Builder, x: Value) -> Value:
    """Older layers see every blob as an image, by adding axes of size 1 at the end."""
    if x.rank > 4:
        raise InvalidNode(f"it takes at most four axes, not {x}")
    return b.unsqueeze(x, range(x.rank, 4))


def one_image(x: Value) -> None:
    if x.shape[0] != 1:
        raise Unsupported("it takes one image at a time: give --input a batch size of 1")


def length(b: Builder, size: Dim) -> Value:
    """The size as a float vector of one number."""
    return b.cast(b.shape_tensor([size]), np.float32)


def counting(b: Builder, size: Dim) -> Value:
    """The floats 0, 1, ... for an axis of this size."""
    if isinstance(size, int):
        return b.const(np.arange(require_size([size], "an axis")), np.float32)
    if b.opset < 11:
        return b.cast(b.reshape(b.op("NonZero", b.full([size], 1), shape=[1, size]), [size]), np.float32)
    zero, one = (b.const(number, np.float32) for number in (0, 1))
    return b.op("Range", zero, b.squeeze(length(b, size), [0]), one, shape=[size])
