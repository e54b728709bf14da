"""Work on columns of dictionary codes, which is done once for each entry where it can be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nvtab.backend.columns import Array, CodedColumn, Column, ListColumn, PlainColumn, code_type

if TYPE_CHECKING:
    from nvtab.backend.base import Backend

_EXPECTED_ENTRIES = 2048


def plain(backend: Backend, column: Column) -> Any:
    """Return the column with every value spelt out, also within lists."""
    if isinstance(column, CodedColumn):
        return backend.take(column.entries, column.codes)
    if isinstance(column, ListColumn):
        return ListColumn(column.offsets, plain(backend, column.values), column.valid)
    return column


def of(backend: Backend, codes: Array, entries: PlainColumn) -> Column:
    """Return `entries[codes]`, as codes unless there are more entries than rows."""
    column = CodedColumn(codes, entries)
    return column if len(entries) <= len(codes) else plain(backend, column)


def encoded(backend: Backend, column: Column) -> Column:
    """Return a column of keys as codes, unless that would take more memory."""
    index = backend.key_index([column.dtype], min(len(column), _EXPECTED_ENTRIES))
    codes = index.add([column])
    entries: Any = index.keys()[0]
    found = CodedColumn(codes.astype(code_type(len(index)), copy=False), entries)
    return found if found.nbytes < backend.nbytes(column) else column


def smaller(backend: Backend, column: Column) -> Column:
    """Return the column in the form that takes less memory, for rows that must wait."""
    if not isinstance(column, CodedColumn):
        return column
    is_worth_codes = column.nbytes < backend.nbytes(column)
    return CodedColumn(column.codes, column.entries) if is_worth_codes else plain(backend, column)


def counted(backend: Backend, column: CodedColumn) -> CodedColumn:
    """Return the column with its `counts`, and without the entries that no row uses."""
    if column.counts is not None:
        return column
    xp, counts = backend.xp, backend.xp.zeros(len(column.entries), "int64")
    backend.reduce_at("add", counts, column.codes, None)
    if counts.all():
        return CodedColumn(column.codes, column.entries, counts)
    used, new_codes = xp.flatnonzero(counts), (xp.cumsum(counts > 0) - 1).astype(column.codes.dtype)
    entries: Any = backend.take(column.entries, used)
    return CodedColumn(backend.gather(new_codes, column.codes), entries, counts[used])


def map_entries(backend: Backend, column: CodedColumn, function: Callable[[Any], Any]) -> Column:
    """Apply an elementwise function. It sees only values that a row has, as it may refuse some."""
    column = counted(backend, column)
    return column.with_entries(plain(backend, function(column.entries)))


def permuted(backend: Backend, column: Column, order: Array) -> Column:
    """Return the rows in another order, which leaves the counts as they are."""
    if isinstance(column, CodedColumn):
        return CodedColumn(backend.gather(column.codes, order), column.entries, column.counts)
    return backend.take(column, order)


def concat(backend: Backend, columns: Sequence[Any]) -> Column:
    """Join columns of which some are coded. Repeating an entry costs less than merging them."""
    xp, are_coded = backend.xp, all(isinstance(each, CodedColumn) for each in columns)
    if not are_coded or sum(len(each.entries) for each in columns) > sum(map(len, columns)):
        return backend.concat([plain(backend, each) for each in columns])
    entries: Any = backend.concat([each.entries for each in columns])
    codes, row, entry = backend.empty(sum(map(len, columns)), code_type(len(entries))), 0, 0
    for each in columns:
        xp.add(each.codes, np.int32(entry), out=codes[row : row + len(each)], casting="unsafe")
        row, entry = row + len(each), entry + len(each.entries)
    return CodedColumn(codes, entries)
