"""From a checkpoint to the ONNX graphs that serve."""
