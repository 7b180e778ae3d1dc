"""Measures the time of a call."""
