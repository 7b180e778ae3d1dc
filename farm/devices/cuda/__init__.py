"""NVIDIA GPUs, through CuPy and NVML. Importing this package does not load CUDA."""
