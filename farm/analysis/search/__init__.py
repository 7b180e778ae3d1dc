"""Analyzes the results of `farm hunt` and `farm bisect`."""
