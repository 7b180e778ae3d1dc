"""Compares a candidate with a baseline, case by case."""
