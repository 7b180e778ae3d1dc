"""Generates random cases for `farm hunt`, and searches around those that fail or are slow."""
