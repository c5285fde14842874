"""TensorRT engines, on the CUDA device."""
