"""Questions to a cluster's workers, and its failures in plain words."""

import contextlib
import importlib.util
import pickle
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from nvtab.errors import ClusterError
from nvtab.io.files import display

_gpus: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def blind_workers(client: Any, fs: Any, path: str) -> list[str] | None:
    """The workers that cannot see a path; None if there are no workers to ask."""

    # Nested, so that it travels whole, and a worker need not import nvtab in its event loop.
    def sees() -> bool:
        fs.invalidate_cache()
        return bool(fs.exists(path))

    with failures_explained(client):
        answers = client.run(sees, on_error="return")
    # A worker that died meanwhile gives an error, not an answer.
    return [address for address, seen in answers.items() if seen is False] if answers else None


def gpus_of(client: Any, gpu: Any, addresses: Sequence[str]) -> dict[str, Any]:
    """Each worker's device memory, or else why it has no GPU. A worker is asked only once."""
    known = _gpus.setdefault(client, {}).setdefault(gpu, {})
    package, pickled = gpu.package, pickle.dumps(gpu)

    def ask() -> Any:
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed on a worker"
        backend = pickle.loads(pickled)
        return backend.problem or backend.library.device_memory()

    if new := [address for address in addresses if address not in known]:
        with failures_explained(client):
            answers = client.run(ask, workers=new, on_error="return")
        known.update((a, found) for a, found in answers.items() if isinstance(found, int | str))
    return {address: known[address] for address in addresses if address in known}


def require_visible(client: Any, fs: Any, path: str, what: str) -> None:
    if client is not None and (blind := blind_workers(client, fs, path)) and fs.exists(path):
        raise ClusterError(
            f"The worker {blind[0]} cannot see {what} ({display(fs, path)}). The client and all "
            "workers must share it, on a network file system at one path or in object storage."
        )


@contextlib.contextmanager
def failures_explained(client: Any) -> Iterator[None]:
    from distributed import KilledWorker

    if client.status != "running":
        raise ClusterError("The client is closed, or has lost its scheduler. Connect a new one.")
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"The task {error.task} was running on each of several workers when they died, which "
            "usually means too little memory. Give the workers more, or pass a smaller part_size."
        ) from error
    except (CancelledError, OSError) as error:
        if client.status == "running" and "scheduler" not in str(error).lower():
            raise
        raise ClusterError(
            "The connection to the Dask scheduler was lost. Earlier output and the earlier fit "
            "are as they were; connect a new client and run this again."
        ) from error
