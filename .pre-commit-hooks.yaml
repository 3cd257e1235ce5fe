- id: onnxport-check
  name: onnxport check
  description: Check that ONNX models are valid and load in ONNX Runtime.
  entry: onnxport check
  language: python
  files: '(?i)\.onnx$'
  require_serial: true
