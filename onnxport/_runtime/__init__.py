"""Running and timing an ONNX file, in ONNX Runtime or in another runtime."""
