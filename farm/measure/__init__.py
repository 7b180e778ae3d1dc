"""Measures one case on one device: generates its operands, verifies it and times it."""
