"""The layout of a case's operands in memory, and NumPy views of them."""
