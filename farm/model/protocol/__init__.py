"""The communication between a worker and its measuring processes."""
