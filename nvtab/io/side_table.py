"""Reading the table that an op joins into memory, whatever form it comes in."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from nvtab.backend import Batch, host_backend
from nvtab.io.frames import is_table
from nvtab.io.opening import open_source
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Span
from nvtab.io.reader import PartitionReader
from nvtab.schema import Schema


@runtime_checkable
class LazyTable(Protocol):
    """A Dataset, which lies above this package and cannot be imported here."""

    @property
    def schema(self) -> Schema: ...

    def _read_whole(self, names: Sequence[str] | None) -> tuple[Batch, Schema]: ...

    def _sharded_if_large(self, columns: Any) -> Any: ...


def read_side_table(
    given: Any, names: Sequence[str] | None, engine: str | None = None
) -> tuple[Batch, Schema]:
    if isinstance(given, LazyTable):
        batch, schema = given._read_whole(names)
        return batch.on(host_backend()), schema
    given = given.compute() if hasattr(given, "__dask_graph__") else given
    source = open_source(given, None if is_table(given) else engine, ReadOptions(), None, {})
    schema = source.shown_schema() if names is None else source.schema.select_by_name(names)
    fragments = source.fragments(lambda function, items: list(map(function, items)))
    reader = PartitionReader.of(source, schema.column_names, host_backend())
    (batch,) = reader.partitions([[Span(each, 0, each.rows) for each in fragments if each.rows]])
    return batch, schema
