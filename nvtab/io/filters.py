"""The `filters=` of a Dataset: which rows to keep."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.backend import Batch
from nvtab.deferred import pc
from nvtab.errors import ArgumentError
from nvtab.schema import Schema

Test = tuple[str, str, Any]  # a column, an operator and a value

_ROW = "\0row"


class RowFilter:
    """A pyarrow expression, `(column, operator, value)` tests that must all hold, or a list of
    such lists of which one must hold."""

    def __init__(self, filters: Any) -> None:
        self.alternatives: list[list[Test]] | None = None
        if isinstance(filters, pc.Expression):
            self._expression = filters
            return
        try:
            filters = [filters] if isinstance(filters[0], str) else filters
            nested = [filters] if isinstance(filters[0][0], str) else filters
            self.alternatives = [[(n, op, v) for n, op, v in tests] for tests in nested]
            self._expression = pq.filters_to_expression(self.alternatives)
        except (TypeError, ValueError, LookupError, pa.ArrowException) as error:
            raise ArgumentError(
                f"filters must look like [('age', '>=', 18), ...], but is {filters!r}: {error}"
            ) from None

    def __repr__(self) -> str:
        return str(self._expression)

    def may_read(self, name: str) -> bool:
        return self.alternatives is None or name in self._named()

    def _named(self) -> list[str]:
        return list(dict.fromkeys(test[0] for tests in self.alternatives or () for test in tests))

    def columns(self, schema: Schema) -> list[str]:
        """Return the columns that the filter reads, and check it against their types."""
        empty = schema.select_by_name(self._named() or schema.column_names).to_arrow().empty_table()
        if error := self._failure(empty):
            raise ArgumentError(f"The filter {self} does not suit the columns: {error}")
        return [name for name in empty.column_names if self._failure(empty.drop_columns(name))]

    def _failure(self, table: pa.Table) -> str | None:
        try:
            table.filter(self._expression)
        except (pa.ArrowException, TypeError) as error:
            return str(error).splitlines()[0]
        return None

    def kept_rows(self, batch: Batch) -> Any:
        table = batch.to_arrow()
        numbered = pa.table(
            {**dict(zip(batch, table.columns, strict=True)), _ROW: np.arange(batch.num_rows)}
        )
        return batch.backend.xp.asarray(numbered.filter(self._expression)[_ROW].to_numpy())
