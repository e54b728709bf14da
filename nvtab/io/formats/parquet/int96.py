"""INT96, the times of Spark, Hive and Impala, which no one Arrow unit holds in full.

pyarrow lets a year like 9999 wrap around in nanoseconds, and drops nanoseconds in microseconds.
So such a column is read in both units.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.errors import DataError


def columns_of(metadata: pq.FileMetaData) -> list[str]:
    leaves = map(metadata.schema.column, range(metadata.num_columns))
    if not any(leaf.physical_type == "INT96" for leaf in leaves):
        return []
    coarse, fine = (_reader(pa.BufferReader(b""), metadata, u).schema_arrow for u in ("us", "ns"))
    return [ours.name for ours, theirs in zip(coarse, fine, strict=True) if ours != theirs]


def read(
    file: Any, metadata: pq.FileMetaData, group: int, names: Sequence[str], origin: str
) -> dict[str, pa.ChunkedArray]:
    """Return a row group's columns in microseconds, or in nanoseconds where they have any."""
    coarse, fine = (
        _reader(file, metadata, unit).read_row_group(group, names, use_threads=False)
        for unit in ("us", "ns")
    )
    if any(len(column) != metadata.row_group(group).num_rows for column in [*coarse, *fine]):
        raise OSError("a row group does not hold the rows that it declares")
    columns = {}
    for name in names:
        # Unchecked, the cast wraps around just as the reader does.
        has_nanoseconds = not coarse[name].cast(fine[name].type, safe=False).equals(fine[name])
        try:
            if has_nanoseconds:
                coarse[name].cast(fine[name].type)
        except pa.ArrowInvalid:
            raise DataError(
                f"Column {name!r} in {origin} has both nanoseconds and years outside 1678 to 2261, "
                "which no one type can hold. Leave it out with columns=."
            ) from None
        columns[name] = (fine if has_nanoseconds else coarse)[name]
    return columns


def _reader(file: Any, metadata: pq.FileMetaData, unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        metadata=metadata,
        coerce_int96_timestamp_unit=unit,
        pre_buffer=False,
        page_checksum_verification=True,
    )
