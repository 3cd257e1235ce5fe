"""Converters for Caffe's layers, by family. Importing a family registers it in `ops`."""

from onnxport_caffe.ops import (  # noqa: F401
    activations,
    arithmetic,
    cascade,
    convolution,
    dense_block,
    detection,
    flow,
    normalisation,
    pooling,
    priors,
    recurrent,
    regions,
    resizing,
    roi_align,
    shaping,
    text,
    yolo,
)
from onnxport_caffe.ops.table import ops

__all__ = ["ops"]

ops.refuse("Python", reason="it runs code that is not in the prototxt")
