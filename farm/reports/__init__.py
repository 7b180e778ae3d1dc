"""Formats results as text, Markdown, JSON and JUnit XML."""
