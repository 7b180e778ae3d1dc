"""Stores runs in a directory or a bucket. Each run has a manifest and Parquet files of rows."""
