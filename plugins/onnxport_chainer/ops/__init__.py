"""Converters for Chainer's function nodes. Importing a family's module registers it."""

from onnxport_chainer.ops import (  # noqa: F401
    activation,
    arithmetic,
    connection,
    indexing,
    linear_algebra,
    normalization,
    pooling,
    recurrent,
    shaping,
)
from onnxport_chainer.ops.registry import ops

__all__ = ["ops"]
