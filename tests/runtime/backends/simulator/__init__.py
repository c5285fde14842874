"""A GPU for machines that have none: a driver, and stand-ins for TensorRT and `torch.cuda` that queue work on it."""
