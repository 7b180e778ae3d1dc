"""Defines and validates the tables of job and policy files."""
