"""Parquet on the CPU. Flat columns go through our own pages, and all else through pyarrow."""

from nvtab.backend.cpu.parquet.reader import read_row_groups
from nvtab.backend.cpu.parquet.writer import Writer

__all__ = ["Writer", "read_row_groups"]
