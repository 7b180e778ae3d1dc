"""Expands a job's suites into a list of cases."""
