"""Rewriting a model's nodes into the forms that an older opset has, with the same results.

onnx's own converter fails on common operators when it goes down, and changes the meaning of some.
"""

from onnxport._opsets.lowering import Obstacle, lower

__all__ = ["Obstacle", "lower"]
