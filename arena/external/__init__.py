"""Models that can only be queried: prediction functions, ONNX files and remote endpoints."""
