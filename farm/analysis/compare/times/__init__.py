"""Judges the times of a comparison, and chooses the cases to measure again."""
