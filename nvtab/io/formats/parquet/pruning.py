"""Which row groups can hold rows that pass a filter, as pyarrow judges from their statistics."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.types as pat

from nvtab.io.filters import Test
from nvtab.io.formats.parquet.footers import Footer, naming

_ORDERED = ("=", "==", "<", "<=", ">", ">=")
_COLUMNS_FOR = {
    int: pat.is_integer,
    float: pat.is_floating,
    str: lambda dtype: pat.is_string(dtype) or pat.is_large_string(dtype),
    datetime.date: pat.is_date,
}


def matching_groups(
    footers: Sequence[Footer],
    keys: Sequence[Mapping[str, pa.Scalar]],
    alternatives: Sequence[Sequence[Test]],
) -> Iterator[set[int]]:
    """Yield, for each file, the numbers in its footer's `metadata` of the groups worth reading.

    `keys` holds each file's hive keys. A row must pass all the tests of one alternative.
    """
    metadata = whole = None
    for footer, own_keys in zip(footers, keys, strict=True):
        with naming(footer.file):
            if footer.metadata is not metadata:  # the files of one `_metadata` share it
                metadata, whole = footer.metadata, _fragment(footer.metadata)
            matching: set[int] = set()
            for tests in alternatives:
                if footer.numbers and _folder_passes(own_keys, tests):
                    matching.update(_passing(whole, footer, tests))
        yield matching


def _fragment(metadata: pq.FileMetaData) -> Any:
    """Return a footer as a fragment, so that pyarrow need not open the file again."""
    import pyarrow.dataset as ds

    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    return ds.ParquetFileFormat().make_fragment(sink.getvalue())


def _folder_passes(keys: Mapping[str, pa.Scalar], tests: Sequence[Test]) -> bool:
    row = pa.table({name: pa.repeat(value, 1) for name, value in keys.items() if value.is_valid})
    usable = [test for test in tests if _can_prune(test, row.schema)]
    return not usable or bool(row.filter(pq.filters_to_expression(usable)).num_rows)


def _passing(whole: Any, footer: Footer, tests: Sequence[Test]) -> Sequence[int]:
    usable = [test for test in tests if _can_prune(test, footer.arrow_schema)]
    if not usable:
        return footer.numbers
    own = whole.subset(row_group_ids=list(footer.numbers))
    return [group.id for group in own.subset(pq.filters_to_expression(usable)).row_groups]


def _can_prune(test: Test, schema: pa.Schema) -> bool:
    """Return whether it is a plain comparison. Statistics show neither NaN nor rounding.

    What is skipped also decides the partitions, and so the order of rows for a seed.
    """
    name, operator, value = test
    if name not in schema.names or operator not in (*_ORDERED, "in"):
        return False
    dtype = schema.field(name).type
    dtype = dtype.value_type if pat.is_dictionary(dtype) else dtype
    if operator == "in" and pat.is_floating(dtype):
        return False
    kinds = set(map(type, value if operator == "in" else [value]))
    return all(kind in _COLUMNS_FOR and _COLUMNS_FOR[kind](dtype) for kind in kinds)
