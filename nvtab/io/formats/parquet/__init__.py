"""Parquet files: their footers, reading them as a source, and writing them."""
