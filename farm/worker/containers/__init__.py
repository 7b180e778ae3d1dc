"""Container runtimes, and the digests that identify their images."""
