"""Writes a case as a standalone program, with a report to send to the library's vendor."""
