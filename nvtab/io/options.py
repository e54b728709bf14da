"""What a user asks of a source: which columns, in which types, and which rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.errors import ArgumentError
from nvtab.io.filters import RowFilter
from nvtab.schema import Schema, as_names, check_cast

HEX = "hex"


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] | None = None
    types: Mapping[str, Any] = field(default_factory=dict)  # an Arrow type, or HEX
    every_type: Any = None  # for the columns that `types` does not name
    row_filter: RowFilter | None = None
    as_numpy: Mapping[str | None, bool] = field(default_factory=dict)  # None is for `every_type`

    @staticmethod
    def parse(columns: Any, types: Any, filters: Any) -> ReadOptions:
        by_name = types if isinstance(types, Mapping) else {}
        for name in by_name:
            if not isinstance(name, str):
                raise ArgumentError(
                    f"The keys of dtypes must be column names, but one is {name!r}."
                )
        spellings = by_name if isinstance(types, Mapping) else {None: types}
        has_filters = bool(filters) if isinstance(filters, list | tuple) else filters is not None
        return ReadOptions(
            None if columns is None else as_names(columns),
            {name: _parse_type(dtype) for name, dtype in by_name.items()},
            None if types is None or isinstance(types, Mapping) else _parse_type(types),
            RowFilter(filters) if has_filters else None,
            {name: dtypes.is_numpy_name(dtype) for name, dtype in spellings.items()},
        )

    def chosen(self, schema: Schema) -> Schema:
        """Return the columns that the user asked for, and refuse names that the data lacks."""
        schema.select_by_name(name for name in self.types if name in (self.columns or [name]))
        return schema if self.columns is None else schema.select_by_name(self.columns)

    def type_of(self, name: str) -> Any:
        return self.types.get(name, self.every_type)

    def is_hex(self, name: str) -> bool:
        return isinstance(self.type_of(name), str)

    def may_read(self, name: str) -> bool:
        is_tested = self.row_filter is not None and self.row_filter.may_read(name)
        return self.columns is None or is_tested or name in self.columns

    def retyped(self, schema: Schema) -> Schema:
        """Return a file's schema in the chosen types, less the columns that are never read."""
        columns = []
        for column in schema:
            if not self.may_read(column.name):
                continue
            dtype = pa.int64() if self.is_hex(column.name) else self.type_of(column.name)
            if dtype is not None:
                check_cast(column, dtype)
                nullable = column.nullable or self.is_hex(column.name)
                as_numpy = self.as_numpy.get(column.name, self.as_numpy.get(None, False))
                column = replace(column._with_type(dtype), nullable=nullable, _as_numpy=as_numpy)
            columns.append(column)
        return Schema(columns)


def _parse_type(dtype: Any) -> Any:
    return HEX if isinstance(dtype, str) and dtype == HEX else dtypes.to_type(dtype)
