"""SSIM and row gather, for the CPU and for CUDA."""
