"""Reading a run of partitions in the Dataset's types."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column
from nvtab.backend.columns import flat_values, map_values
from nvtab.errors import ColumnError
from nvtab.io.choices import Choices
from nvtab.io.partitions import Partition, Span
from nvtab.io.source import Reader, Source, Unit
from nvtab.schema import Schema


class Cursor:
    """Reads spans in order, going on from where it is rather than decoding a unit anew."""

    def __init__(self, open_unit: Callable[[Span], Iterator[Batch]]) -> None:
        self._open_unit = open_unit
        self._unit: Unit | None = None
        self._chunks: Iterator[Batch] = iter(())
        self._chunk: Batch | None = None
        self._start = 0  # of the chunk, within the unit

    def read(self, span: Span) -> Iterator[Batch]:
        if span.unit is not self._unit or span.start < self._start:
            self._unit, self._chunks = span.unit, self._open_unit(span)
            self._chunk, self._start = None, 0
        while self._start < span.stop:
            chunk = next(self._chunks) if self._chunk is None else self._chunk
            start, stop = self._start, self._start + chunk.num_rows
            if stop > span.start:
                yield chunk.slice(max(span.start - start, 0), span.stop - start)
            if stop > span.stop:
                self._chunk = chunk
                return
            self._chunk, self._start = None, stop
        if span.stop == span.unit.rows:
            self._unit, self._chunks = None, iter(())


@dataclass(frozen=True)
class Reading:
    """How to read some columns of a source. It holds no data, so it travels with each task."""

    reader: Reader
    decoded: Schema  # the wanted columns and the filter's
    wanted: Schema
    filtered_on: Sequence[str]
    choices: Choices
    backend: Backend

    @staticmethod
    def of(source: Source, choices: Choices, names: Sequence[str], backend: Backend) -> "Reading":
        schema = source.schema
        tested = choices.row_filter.columns(schema) if choices.row_filter else []
        decoded = schema.select_by_name(dict.fromkeys([*names, *tested]))
        reader = source.reader(decoded.column_names)
        return Reading(reader, decoded, schema.select_by_name(names), tested, choices, backend)

    def partitions(self, partitions: Sequence[Partition]) -> Iterator[Batch]:
        reader = copy.copy(self.reader)
        cursor = Cursor(lambda span: reader.read(span.unit.handle, _chunk_rows(span), self.backend))
        try:
            for spans in partitions:
                yield Batch.concat(
                    [self._finished(chunk) for span in spans for chunk in cursor.read(span)]
                    or [Batch.empty(self.wanted, self.backend)]
                )
        finally:
            reader.close()

    def _finished(self, raw: Batch) -> Batch:
        columns = {name: self._column(raw, name) for name in self.decoded.column_names}
        batch = raw.with_columns(columns).conform(self.decoded)
        if self.choices.row_filter is None:
            return batch
        rows = self.choices.row_filter.kept_rows(batch.select(self.filtered_on))
        return batch.select(self.wanted.column_names).take(rows)

    def _column(self, raw: Batch, name: str) -> Column:
        if name not in raw:
            return self.backend.nulls(self.decoded[name].arrow_type, raw.num_rows)
        column = raw[name]
        if not self.choices.is_hex(name) or dtypes.family(flat_values(column).dtype) != "text":
            return column
        try:
            return map_values(column, self.backend.parse_hex)
        except ColumnError as error:
            raise ColumnError(f"Column {name!r} ({raw.origin or 'in memory'}): {error}") from None


def _chunk_rows(span: Span) -> int:
    # The first span of a run can be a sliver, which is no reason to decode the rest in slivers.
    return span.unit.rows if span.rows == span.unit.rows else max(span.rows, 8192)
