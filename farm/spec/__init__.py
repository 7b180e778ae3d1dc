"""Reads job and policy files, and expands a job into cases."""
