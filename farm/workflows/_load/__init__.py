"""Loads runs from the store for analysis."""
