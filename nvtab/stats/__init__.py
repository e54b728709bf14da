"""Mergeable statistics. Nothing here knows of Dask: the engine runs them all in one way."""

from nvtab.stats.base import Accumulator, FrameStatistic, Request, SampleStatistic, Statistic
from nvtab.stats.moments import Moments
from nvtab.stats.table import Table
from nvtab.stats.vocabulary import Vocabulary

__all__ = [
    "Accumulator",
    "FrameStatistic",
    "Moments",
    "Request",
    "SampleStatistic",
    "Statistic",
    "Table",
    "Vocabulary",
]
