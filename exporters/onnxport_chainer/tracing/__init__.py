"""Turning the traces of a Chainer model into an ONNX graph."""
