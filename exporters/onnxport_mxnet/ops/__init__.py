"""The converters. Importing a module registers its operators."""

from onnxport_mxnet.ops import (  # noqa: F401
    activations,
    arithmetic,
    boxes,
    convolution,
    creation,
    heads,
    indexing,
    loops,
    normalisation,
    numpy_creation,
    numpy_functions,
    numpy_products,
    numpy_reductions,
    numpy_shaping,
    pooling,
    products,
    recurrent,
    reductions,
    refused,
    resizing,
    sampling,
    sequences,
    shaping,
    slicing,
    suppression,
)
from onnxport_mxnet.ops.table import ops

__all__ = ["ops"]
