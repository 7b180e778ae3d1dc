"""Verifies and times GEMM libraries on a fleet of GPUs."""

from farm.model.errors import Unsupported

__all__ = ["Unsupported", "__version__"]

__version__ = "0.1.0"
