"""The data of a run: its settings, plan, manifest and results."""
