"""The shuffle through Dask's own, for its spilling and its recovery from lost workers.

Each piece travels as bytes in one row of a small frame, so no column is converted.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nvtab.backend import Backend, Batch
from nvtab.deferred import pd
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.pieces import Pieces, Split
from nvtab.engine.tasks import dask
from nvtab.io.spill_file import from_streams, to_batch, to_stream, to_table

if TYPE_CHECKING:
    from nvtab.engine.job import Job


def shuffle_through_dask(
    job: Job, partitions: Partitions, split: Split, count: int, method: str
) -> Partitions:
    sent = [
        job.add("shuffle-split", _send, split(run)) for run in partitions.runs(partitions.count)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = job.as_frame(sent, _send([]), "pieces")
        # With these divisions, partition i is promised just the rows for destination i.
        divisions = list(range(count + 1))
        moved = frame.set_index("destination", divisions=divisions, shuffle_method=method)
        arrived = job.add_frame(moved.optimize(fuse=False))
    joined = [job.add("shuffle-join", _join, ref, partitions.backend) for ref in arrived]
    return Partitions.of_results(joined, partitions.nbytes, partitions.backend)


def _send(run: Iterable[Pieces]) -> pd.DataFrame:
    rows = []
    for each in run:
        table = to_table(each.rows)
        for destination, start, stop in each.spans():
            rows.append((destination, each.source, to_stream(table.slice(start, stop - start))))
    frame = pd.DataFrame(rows, columns=["destination", "source", "piece"])
    return frame.astype({"destination": "int64", "source": "int64", "piece": object})


def _join(arrived: pd.DataFrame, backend: Backend) -> Batch:
    return to_batch(from_streams(arrived.sort_values("source")["piece"]), backend)
