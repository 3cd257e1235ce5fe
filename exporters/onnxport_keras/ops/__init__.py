"""The converters. Importing a module registers its layers."""

from onnxport_keras.ops import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    functions,
    images,
    lambdas,
    merging,
    normalisation,
    pooling,
    recurrent,
    refused,
    reshaping,
    tensors,
    wrappers,
)
from onnxport_keras.ops.table import ops

__all__ = ["ops"]
