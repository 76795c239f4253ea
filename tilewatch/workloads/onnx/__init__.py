"""Reads the layers of an ONNX model."""
