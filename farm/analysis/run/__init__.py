"""Analyzes the results of a single run."""
