"""Reading files: sniffing, protobuf, ONNX files and recordings."""
