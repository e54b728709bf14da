"""NVTabular's two contexts that say where work runs."""

from contextlib import ExitStack
from typing import Any, Self

from nvtab.engine import checked_client, on_a_cluster, on_threads
from nvtab.errors import ArgumentError


class Distributed(ExitStack):
    """Work runs on a cluster from now until the `with` block ends, or until `close`.

    As for any local cluster, a script starts it under `if __name__ == "__main__":`.

    Args:
        client: The client to use. By default the active one, or else that of a cluster which is
            started on this machine and stopped at the end.
        cluster_type: "cuda" for a worker on each GPU.
        force_new: Start a cluster even if a client is active, as giving any option does.
        cluster_options: For Dask's `LocalCluster`, such as `n_workers`.
    """

    def __init__(
        self,
        client: Any = None,
        cluster_type: str | None = None,
        force_new: bool = False,
        **cluster_options: Any,
    ) -> None:
        super().__init__()
        if cluster_type not in (None, "cpu", "cuda"):
            raise ArgumentError(f"cluster_type must be 'cpu' or 'cuda', but is {cluster_type!r}.")
        if client is not None and (force_new or cluster_options):
            raise ArgumentError("Distributed takes a client or the options of a new one, not both.")
        self.client = self.enter_context(
            on_a_cluster(checked_client(client), cluster_type == "cuda", force_new, cluster_options)
        )
        self.cluster = self.client.cluster


class Serial(ExitStack):
    """Within the `with` block work runs on this process's threads, though a client is active."""

    def __enter__(self) -> Self:
        self.enter_context(on_threads())
        return self
