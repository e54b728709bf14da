"""A progress bar for long work that someone is watching."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from nvtab.extras import if_imported

QUIET_SECONDS = 2.0


def is_watched() -> bool:
    """Whether this runs in a terminal or a notebook."""
    get_shell = if_imported("IPython", "get_ipython")
    shell = get_shell and get_shell()
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def bar(label: str, total: int) -> Iterator[Any]:
    """A bar that shows only once the work has taken a while, or None if nobody would see it."""
    if not is_watched():
        yield None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=total, delay=QUIET_SECONDS, bar_format=layout, miniters=0) as shown:
        yield shown
