"""Choosing, for a while, between this machine's threads and a cluster on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from nvtab.engine.executors.cluster import CHOSEN_CLIENT, active_client
from nvtab.engine.tasks import dask
from nvtab.extras import needing


def on_threads() -> AbstractContextManager[Any]:
    """Return a context in which nvtab and Dask pass over the active client."""
    return dask.config.set({CHOSEN_CLIENT: False, "scheduler": "threads"})


@contextmanager
def on_a_cluster(client: Any, on_gpus: bool, must_be_new: bool, options: Any) -> Iterator[Any]:
    """Make the given client the active one, or else that of a cluster which lasts as long."""
    with ExitStack() as stack:
        if client is None and not (must_be_new or options or on_gpus):
            client = active_client()
        if client is None:
            with needing("distributed", "A cluster"):
                from distributed import Client
            cluster = stack.enter_context(_local_cluster(on_gpus, options))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.enter_context(dask.config.set({CHOSEN_CLIENT: client, "scheduler": client}))
        yield client


def _local_cluster(on_gpus: bool, options: Any) -> Any:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", **options}
    if on_gpus:
        with needing("gpu", "A cluster of GPUs"):
            from dask_cuda import LocalCUDACluster

        return LocalCUDACluster(**options)
    from distributed import LocalCluster

    return LocalCluster(**options)
