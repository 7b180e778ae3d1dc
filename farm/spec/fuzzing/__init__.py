"""Generates random cases for `farm hunt`, and shrinks those that fail."""
