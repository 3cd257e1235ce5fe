"""Making an ONNX file smaller or faster, or changing its interface, and measuring what that cost."""
