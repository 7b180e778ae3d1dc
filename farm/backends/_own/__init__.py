"""Runs a function of the job as a backend."""
