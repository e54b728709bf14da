"""A progress bar for long work that someone is watching."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from nvtab.extras import if_imported

QUIET_SECONDS = 2.0


@contextlib.contextmanager
def callbacks(label: str) -> Iterator[list[Any] | None]:
    """Show a bar for work on threads. Yields the `callbacks` to give Dask's local scheduler."""
    if not _is_watched():
        yield []
        return
    from dask.callbacks import Callback
    from tqdm import tqdm  # tqdm.dask would warn in a notebook that has no ipywidgets

    with tqdm(**_look(label)) as bar:

        def count_tasks(graph: Any, state: Any) -> None:
            bar.total = len(state["ready"]) + len(state["waiting"])

        with Callback(start_state=count_tasks, posttask=lambda *_: bar.update()):
            yield None  # which stands for the active ones


def watch(label: str, client: Any, futures: Sequence[Any], token: str) -> None:
    """Show a bar until a cluster has finished the futures of the job that has this token."""
    if not _is_watched():
        return
    from distributed import wait
    from tqdm import tqdm

    with tqdm(total=1, **_look(label)) as bar:
        while not any(future.status in ("error", "cancelled") for future in futures):
            with contextlib.suppress(TimeoutError):
                wait(futures, timeout=0.5)
                bar.update(bar.total - bar.n)
                return
            left = client.run_on_scheduler(_tasks_left, token)
            bar.total = max(bar.total, left)
            bar.update(max(bar.total - left - bar.n, 0) if left else 0)


def _tasks_left(token: str, dask_scheduler: Any) -> int:
    unfinished = ("waiting", "queued", "no-worker", "processing")
    tasks = dask_scheduler.tasks.items()
    return sum(task.state in unfinished and token in str(key) for key, task in tasks)


def _look(label: str) -> dict[str, Any]:
    """Return the options of a bar that shows only once the work has taken a while."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return {"desc": label, "delay": QUIET_SECONDS, "bar_format": layout, "miniters": 0}


def _is_watched() -> bool:
    """Return whether this runs in a terminal or a notebook."""
    get_shell = if_imported("IPython", "get_ipython")
    shell = get_shell and get_shell()
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())
