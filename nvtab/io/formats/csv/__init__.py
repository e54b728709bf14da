"""Delimited text as people save it. pyarrow parses it; this package finds out how."""

from nvtab.io.formats.csv.source import CsvSource

__all__ = ["CsvSource"]
