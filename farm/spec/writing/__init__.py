"""Writes job files."""
