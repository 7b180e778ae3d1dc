"""Runs the `farm` command as `python -m farm`."""

from farm.cli.main import main

main()
