"""SSIM and row gather: CUDA C with its launcher, and the CPU version."""
