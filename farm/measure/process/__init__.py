"""The measuring process, which loads one environment and serves a worker's requests."""
