"""Keras's own layers that have no converter, and why."""

from onnxport_keras.ops.table import ops

ops.refuse(
    *("TextVectorization", "StringLookup", "IntegerLookup", "Hashing", "HashedCrossing", "Discretization"),
    "FeatureSpace",
    reason="it turns raw values into ids. Save the model without it, and prepare the ids before you call that",
)
ops.refuse(
    "MelSpectrogram",
    "STFTSpectrogram",
    reason="it turns sound into a spectrogram. Save the model without it, and compute that before you call the model",
)
