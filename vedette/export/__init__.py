"""From PyTorch to ONNX, and from one FP32 graph a network to the fused graphs that engines are built from."""
