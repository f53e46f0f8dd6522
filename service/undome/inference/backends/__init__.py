"""What runs the graphs: ONNX Runtime, TensorRT or PyTorch."""
