"""Finding everything that is wrong with an ONNX file."""
