"""Runs cases on one device, with one measuring process per environment. It does not use Ray."""
