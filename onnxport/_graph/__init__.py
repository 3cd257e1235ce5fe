"""Making ONNX graphs: the builder, the operator walker and the writer."""
