"""The two ways to run a job. All that differs between them lies in this package."""

from nvtab.engine.executors.base import Executor
from nvtab.engine.executors.cluster import Cluster
from nvtab.engine.executors.threads import Threads

__all__ = ["Cluster", "Executor", "Threads"]
