"""ONNX files, ours and other tools'."""
