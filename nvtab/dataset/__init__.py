"""Lazy, partitioned data."""

from nvtab.dataset.dataset import Dataset

__all__ = ["Dataset"]
