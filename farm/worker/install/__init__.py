"""Installs and builds the software of environments, once per node."""
