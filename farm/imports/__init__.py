"""Reads the GEMMs that an application ran from its logs and tables, for `farm import`."""
