"""Checks that a library's result is correct, in several passes."""
