"""Reading a side table into memory, whatever form it comes in."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from nvtab.backend import Batch, host_backend
from nvtab.io.choices import Choices
from nvtab.io.opening import open_source
from nvtab.io.partitions import Span
from nvtab.io.reading import Reading
from nvtab.schema import Schema


@runtime_checkable
class LazyTable(Protocol):
    """A Dataset, which lies above this package."""

    def _read_whole(self, names: Sequence[str] | None) -> tuple[Batch, Schema]: ...


def read_whole(given: Any, names: Sequence[str] | None) -> tuple[Batch, Schema]:
    if isinstance(given, LazyTable):
        batch, schema = given._read_whole(names)
        return batch.on(host_backend()), schema
    is_dask = hasattr(given, "__dask_graph__")
    source = open_source(given.compute() if is_dask else given, None, Choices(), None, {})
    schema = source.schema if names is None else source.schema.select_by_name(names)
    units = source.units(lambda function, items: list(map(function, items)))
    reading = Reading.of(source, Choices(), schema.column_names, host_backend())
    (batch,) = reading.partitions([[Span(unit, 0, unit.rows) for unit in units if unit.rows]])
    return batch, schema
