"""Builds the ONNX graph of a checkpoint."""
