"""Analyzes many runs: changes over time, and differences between devices."""
