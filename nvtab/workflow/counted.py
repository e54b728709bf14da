"""Recognising the files and frames that a fit has counted, by samples of them.

Only short digests are kept: no path, size or value. Where a sample cannot show which rows are
meant, as with a Dask frame or a join, nothing is kept and nothing is recognised.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nvtab.engine import (
    Concatenated,
    Described,
    Flow,
    GroupedByKeys,
    RandomShare,
    Repartitioned,
    Sorted,
    SourceFlow,
    Workers,
    with_positions,
)
from nvtab.graph.resolve import PlannedStep
from nvtab.io import hive
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.memory import MemorySource
from nvtab.io.formats.parquet.source import ParquetSource
from nvtab.io.storage import is_object_store
from nvtab.stats.digest import Digest

_SAMPLE_BYTES = 1 << 14
_SAMPLE_ROWS = 1024

# The digest of each part of some data, and what a message calls that part.
Parts = Mapping[str, str]


@dataclass(frozen=True)
class Counted:
    """The digests of the parts that one fit or partial fit took in, and the ops that did so.

    The fields are saved under these names.
    """

    parts: list[str]
    ops: list[str]

    @staticmethod
    def of(parts: Parts, steps: Iterable[PlannedStep]) -> "Counted":
        return Counted(sorted(parts), sorted({step.op.title for step in steps}))


def warn_of_repeats(
    parts: Parts, now: Counted, earlier: Sequence[Counted], warn: Callable[[str], None]
) -> None:
    """Warn if some op is about to count a part for the second time."""
    seen: set[str] = set()
    ops: set[str] = set()
    for each in earlier:
        same_ops, same_parts = set(each.ops) & set(now.ops), parts.keys() & each.parts
        if same_ops and same_parts:
            seen |= same_parts
            ops |= same_ops
    if seen:
        first = next(name for digest, name in parts.items() if digest in seen)
        others = f" and {len(seen) - 1:,} more of {len(parts):,}" if len(seen) > 1 else ""
        warn(
            f"partial_fit was given data that it has already counted: {first}{others}. Those rows "
            f"now count twice for {', '.join(sorted(ops))}. Give it only new rows, or use fit on "
            "all the data."
        )


def parts_of(flow: Flow, workers: Workers) -> Parts:
    """Return the files, frames or random shares whose rows are all in the flow."""
    match flow:
        case SourceFlow(source=MemorySource() as source):
            return {frame_digest(source): "this frame"} if source.batch.num_rows else {}
        case SourceFlow():
            return _files_of(flow, workers)
        case Concatenated():
            each = (parts_of(parent, workers).items() for parent in flow._parents)
            return dict(item for items in each for item in items)
        case Described() | Repartitioned() | GroupedByKeys() | Sorted():
            return parts_of(flow.parent, workers)
        case RandomShare() if _is_in_source_order(flow):
            whole = list(parts_of(flow.parent, workers))
            return {_digest(whole, flow._draws): "this share of a random_split"} if whole else {}
    return {}


def frame_digest(source: MemorySource) -> str:
    """Return a digest of a frame's length, and of evenly spaced rows of all its columns."""
    batch = source.batch
    count = min(batch.num_rows, _SAMPLE_ROWS)
    rows = batch.backend.xp.arange(count) * (batch.num_rows - 1) // max(count - 1, 1)
    sample = with_positions(batch.take(rows), 0)
    columns = [Digest((name,)).partial(sample) for name in sorted(sample)]
    return _digest(batch.num_rows, columns, source.options.row_filter)


def _is_in_source_order(flow: Flow) -> bool:
    kinds = SourceFlow | Concatenated | Described | Repartitioned | RandomShare
    return all(isinstance(each, kinds) for each in flow.lineage())


def _files_of(flow: SourceFlow, workers: Workers) -> Parts:
    rows = flow.rows_by_file(workers)
    # Files with no rows are alike from day to day, and add nothing.
    files = [file for file in flow.files if rows[file.path]]
    has_footer = isinstance(flow.source, ParquetSource)
    samples = for_each_file(partial(_content_of, has_footer=has_footer), files)
    row_filter = flow.source.options.row_filter
    return {
        _digest(sample, file.size, hive.keys_of(file), row_filter): str(file)
        for file, sample in zip(files, samples, strict=True)
    }


def _content_of(file: File, has_footer: bool) -> bytes:
    """Return a digest of a file's start, middle and end; or of its end, if that describes it."""
    if file.etag and is_object_store(file.fs):  # which spares three requests for each file
        return file.etag.strip('"').encode()
    if has_footer or file.size <= 3 * _SAMPLE_BYTES:
        size = min(file.size, 3 * _SAMPLE_BYTES)
        pieces = [(file.size - size, size)]
    else:
        last = file.size - _SAMPLE_BYTES
        pieces = [(start, _SAMPLE_BYTES) for start in (0, last // 2, last)]
    digest = hashlib.sha256()
    with file.open() as opened:
        for start, size in pieces:
            opened.seek(start)
            digest.update(opened.read(size))
    return digest.digest()


def _digest(*described: Any) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]
