"""What `inspect` says of a column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Batch, categories
from nvtab.backend.columns import flat_values
from nvtab.deferred import pc
from nvtab.errors import ColumnError
from nvtab.logical_types import CATEGORIES
from nvtab.schema import ColumnSchema
from nvtab.stats.base import Statistic

State = tuple[int, int, list[Any]]


@dataclass(frozen=True)
class Profile(Statistic):
    """Gives `rows`, `nulls`, and the `min` and `max` of values that have an order, else None."""

    schema: ColumnSchema = field(compare=False)

    def partial(self, batch: Batch) -> State:
        backend, column = batch.backend, batch[self.columns[0]]
        values, bounds = flat_values(categories.ranks(batch, self.schema)), []
        if (
            dtypes.is_key(values.dtype)
            and not pa.types.is_null(values.dtype)
            and not self.schema._extension
        ):
            array = backend.to_arrow(values)
            ordered = array.cast(pa.int64()) if pa.types.is_duration(array.type) else array
            ends = pc.min_max(ordered)
            try:
                bounds = [end.cast(array.type).as_py() for end in ends.values() if end.is_valid]
            except (OverflowError, UnicodeError) as error:
                raise ColumnError(
                    f"{self.columns[0]!r} holds a value that Python cannot show ({error}). Is the "
                    "file damaged?"
                ) from None
        return batch.num_rows, backend.null_count(column), bounds

    def merge(self, states: Sequence[State]) -> State:
        rows, nulls, bounds = zip(*states, strict=True)
        ends = [end for pair in bounds for end in pair]
        return sum(rows), sum(nulls), [min(ends), max(ends)] if ends else []

    def finalize(self, state: State) -> dict[str, Any]:
        least, greatest = state[2] or (None, None)
        if state[2] and (order := self.schema.properties.get(CATEGORIES)):
            least, greatest = (order[rank] for rank in state[2])
        return {"rows": state[0], "nulls": state[1], "min": least, "max": greatest}
