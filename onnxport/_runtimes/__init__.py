"""Running an ONNX model in a runtime, which is a plugin, in a process of its own."""
