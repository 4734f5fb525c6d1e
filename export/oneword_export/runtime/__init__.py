"""Opens, validates and runs exported graphs in ONNX Runtime."""
