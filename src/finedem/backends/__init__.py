"""ONNX Runtime and PyTorch inference."""
