"""Which bytes make a partition, and how output is staged and published."""

from nvtab.io.shuffle import Shuffle

__all__ = ["Shuffle"]
