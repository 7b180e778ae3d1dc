"""Turns result rows into verdicts and findings. Nothing here reads or writes a store."""
