"""The GPU tests and benchmarks as one command. See docs/gpu.md."""
