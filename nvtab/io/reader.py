"""Reading a run of partitions in the Dataset's types."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column
from nvtab.backend.columns import flat_values, map_values
from nvtab.errors import ColumnError
from nvtab.io import hive
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Partition, Span
from nvtab.io.source import Decoder, Fragment, Source
from nvtab.schema import Schema, retyped


class Cursor:
    """Reads spans in order, going on from where it is rather than decoding a fragment anew."""

    def __init__(self, open_fragment: Callable[[Span], Iterator[Batch]]) -> None:
        self._open_fragment = open_fragment
        self._fragment: Fragment | None = None
        self._chunks: Iterator[Batch] = iter(())
        self._chunk: Batch | None = None
        self._start = 0  # of the chunk, within the fragment

    def read(self, span: Span) -> Iterator[Batch]:
        if span.fragment is not self._fragment or span.start < self._start:
            self._fragment, self._chunks = span.fragment, self._open_fragment(span)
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
        if span.stop == span.fragment.rows:
            self._fragment, self._chunks = None, iter(())


@dataclass(frozen=True)
class PartitionReader:
    """Reads some columns of a source. It holds no data, so it travels with each task."""

    decoder: Decoder
    decoded: Schema  # the wanted columns and the filter's
    wanted: Schema
    filtered_on: Sequence[str]
    options: ReadOptions
    backend: Backend
    is_retyped: bool  # whether some column is wanted in a fit's type rather than its own

    @staticmethod
    def of(source: Source, names: Sequence[str], backend: Backend) -> "PartitionReader":
        schema, options = source.schema, source.options
        tested = options.row_filter.columns(schema) if options.row_filter else []
        decoded = schema.select_by_name(dict.fromkeys([*names, *tested]))
        wanted = retyped(schema.select_by_name(names), source.fitted_types)
        decoder = source.decoder(decoded.column_names)
        is_retyped = not source.fitted_types.keys().isdisjoint(names)
        return PartitionReader(decoder, decoded, wanted, tested, options, backend, is_retyped)

    def partitions(self, partitions: Sequence[Partition]) -> Iterator[Batch]:
        decoder, backend = copy.copy(self.decoder), self.backend
        cursor = Cursor(lambda span: decoder.read(span.fragment.handle, _chunk_rows(span), backend))
        try:
            for spans in partitions:
                yield Batch.concat(
                    [self._finished(chunk, span) for span in spans for chunk in cursor.read(span)]
                    or [Batch.empty(self.wanted, backend)]
                )
        finally:
            decoder.close()

    def _finished(self, raw: Batch, span: Span) -> Batch:
        """Add the columns that the file does not store, settle the types, and filter the rows."""
        file, lacking = span.fragment.file, [c for c in self.decoded if c.name not in raw]
        keys = hive.key_values(file, lacking) if file and lacking else {}
        columns = {name: self._parsed(raw, name) for name in raw if name in self.decoded}
        for column in lacking:
            if column.name in keys:
                filled = self.backend.from_arrow(pa.repeat(keys[column.name], raw.num_rows))
            else:
                filled = self.backend.nulls(column.arrow_type, raw.num_rows)
            columns[column.name] = filled
        batch = raw.with_columns(columns).conform(self.decoded)
        if self.options.row_filter is not None:
            rows = self.options.row_filter.kept_rows(batch.select(self.filtered_on), self.decoded)
            batch = batch.select(self.wanted.column_names).take(rows)
        return batch.conform(self.wanted) if self.is_retyped else batch

    def _parsed(self, raw: Batch, name: str) -> Column:
        column = raw[name]
        if not self.options.is_hex(name) or dtypes.family(flat_values(column).dtype) != "text":
            return column
        try:
            return map_values(column, self.backend.parse_hex)
        except ColumnError as error:
            raise ColumnError(f"Column {name!r} ({raw.origin or 'in memory'}): {error}") from None


def _chunk_rows(span: Span) -> int:
    # The first span of a run can be a sliver, which is no reason to decode the rest in slivers.
    return span.fragment.rows if span.rows == span.fragment.rows else max(span.rows, 8192)
