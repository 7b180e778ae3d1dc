"""The device interface, and its implementations for CPUs and CUDA GPUs."""
