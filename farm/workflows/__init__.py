"""Implements each command as a function, which Python programs can also call.

The modules whose names do not start with an underscore are public: see docs/python.md.
"""
