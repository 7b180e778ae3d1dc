"""AMD GPUs, through CuPy's ROCm build and AMD SMI. Importing this package loads neither."""
