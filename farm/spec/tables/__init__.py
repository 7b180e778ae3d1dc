"""The tables of job and policy files, and their validation."""
