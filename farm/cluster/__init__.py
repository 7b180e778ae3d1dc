"""Runs cases and tasks on a cluster, with one Ray actor per device."""
