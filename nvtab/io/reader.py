"""Reading a run of partitions in the Dataset's types."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column, host_backend
from nvtab.backend.columns import flat_values, map_values
from nvtab.errors import ColumnError
from nvtab.io import hive
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Partition, Span
from nvtab.io.source import BulkDecoder, Decoder, Fragment, Source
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
    is_in_memory: bool

    @staticmethod
    def of(source: Source, names: Sequence[str], backend: Backend) -> "PartitionReader":
        schema, options = source.schema, source.options
        tested = options.row_filter.columns(schema) if options.row_filter else []
        decoded = schema.select_by_name(dict.fromkeys([*names, *tested]))
        wanted = retyped(schema.select_by_name(names), source.fitted_types)
        decoder = source.decoder(decoded.column_names)
        is_retyped = not source.fitted_types.keys().isdisjoint(names)
        return PartitionReader(
            decoder, decoded, wanted, tested, options, backend, is_retyped, source.sliceable
        )

    def partitions(self, partitions: Sequence[Partition]) -> Iterator[Batch]:
        if self.backend.has_cudf and isinstance(self.decoder, BulkDecoder):
            partitions = [_in_bulk(spans, self.decoder) for spans in partitions]
        elif self.backend is not host_backend() and not self.is_in_memory:
            yield from replace(self, backend=host_backend())._uploaded(partitions, self.backend)
            return
        with self._reading() as read:
            for spans in partitions:
                yield self._whole([chunk for span in spans for chunk in read(span)])

    def _uploaded(self, partitions: Sequence[Partition], gpu: Backend) -> Iterator[Batch]:
        """One task drives a GPU, so it has the host's cores decode its fragments side by side."""

        def read_alone(span: Span) -> list[Batch]:
            with self._reading() as read:
                return read(span)

        with self._reading() as read, ThreadPoolExecutor(None, "nvtab-decode") as pool:
            for spans in partitions:
                ahead = {
                    i: pool.submit(read_alone, span)
                    for i, span in enumerate(spans)
                    if span.is_whole and not span.fragment.follows
                }
                parts = (
                    ahead.pop(i).result() if i in ahead else read(s) for i, s in enumerate(spans)
                )
                yield self._whole([chunk.on(gpu) for part in parts for chunk in part]).on(gpu)

    @contextmanager
    def _reading(self) -> Iterator[Callable[[Span], list[Batch]]]:
        """Yield a function that reads spans, with a decoder of its own."""
        decoder, backend = copy.copy(self.decoder), self.backend
        cursor = Cursor(lambda span: decoder.read(span.fragment.handle, _chunk_rows(span), backend))
        try:
            yield lambda span: [self._finished(chunk, span) for chunk in cursor.read(span)]
        finally:
            decoder.close()

    def _whole(self, chunks: Sequence[Batch]) -> Batch:
        return Batch.concat(chunks or [Batch.empty(self.wanted, self.backend)])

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


def _in_bulk(spans: Partition, decoder: BulkDecoder) -> Partition:
    joined = list(spans[:1])
    for span in spans[1:]:
        last, rows = joined[-1].fragment, joined[-1].rows + span.rows
        are_whole = joined[-1].is_whole and span.is_whole
        if are_whole and (handle := decoder.joined(last.handle, span.fragment.handle)):
            joined[-1] = Span(replace(last, handle=handle, rows=rows), 0, rows)
        else:
            joined.append(span)
    return joined


def _chunk_rows(span: Span) -> int:
    # The first span of a run can be a sliver, which is no reason to decode the rest in slivers.
    return span.fragment.rows if span.is_whole else max(span.rows, 8192)
