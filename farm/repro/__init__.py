"""A case as a program that needs nothing of ours, and a report to send with it."""
