"""The NVIDIA device that the GPU backends share, and PyTorch on it."""
