"""One record at a time, with a state of users' events and without.

python serve_state.py IN_DIR

Prints the keys, the state's bytes for each, and then median times in ms: of a record with no ops
of the past, with an empty state, with the full one, and of an update.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.dataset as ds

import nvtab as nvt
from nvtab import ops

RECORDS = 2000
IDS = ["user", "item", "author", "language"] >> ops.Categorify()
PAST = (
    (["like"] >> ops.Rolling("user", "time", [600_000, 21_600_000], ["count", "sum"]))
    + (IDS["item"] >> ops.History("user", "time", 20))
    + (["time"] >> ops.TimeSince("user"))
)


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def held_bytes(value: Any, seen: set[int]) -> int:
    """Return the size of the arrays that a state's runs reach."""
    if id(value) in seen or isinstance(value, nvt.backend.Backend):
        return 0
    seen.add(id(value))
    if hasattr(value, "nbytes"):
        return value.nbytes
    parts = vars(value) if hasattr(value, "__dict__") else value
    parts = parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list) else ()
    return sum(held_bytes(part, seen) for part in parts)


def main(source: Path) -> None:
    log = ds.dataset(source).to_table(
        columns=["user", "item", "author", "language", "time", "like"]
    )
    known, records = log[:-RECORDS], log[-RECORDS:].to_pylist()
    plain, workflow = nvt.Workflow(IDS).fit(known), nvt.Workflow(IDS + PAST).fit(known)
    empty, full = workflow.state(), workflow.state(nvt.Dataset(known))
    keys = len(known["user"].unique())
    nbytes = held_bytes([past.runs for past in full._pasts], set())
    seconds = [
        [
            timed(plain.transform_row, record),
            timed(workflow.transform_row, record, state=empty),
            timed(workflow.transform_row, record, state=full),
            timed(full.update, record),
        ]
        for record in records
    ]
    print(keys, nbytes // keys, *(f"{1000 * each:.3f}" for each in np.median(seconds, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
