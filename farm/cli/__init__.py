"""The command-line interface: it parses options, calls a workflow and prints the result.

A command imports its workflow only when it runs, so `farm --help` loads neither Ray nor pandas.
"""
