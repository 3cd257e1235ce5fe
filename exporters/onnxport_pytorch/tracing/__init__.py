"""Turning a loaded model into an ONNX graph, with PyTorch's two exporters."""
