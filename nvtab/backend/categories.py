"""Comparing ordered categories, such as low < mid < high."""

import pyarrow as pa

from nvtab.backend.batch import Batch
from nvtab.backend.columns import ArrayColumn, Column, all_valid, map_values
from nvtab.errors import ColumnError
from nvtab.logical_types import CATEGORIES
from nvtab.schema import ColumnSchema


def ranks(batch: Batch, schema: ColumnSchema) -> Column:
    """Return a column that sorts as this one should: each category's place, or else itself."""
    backend, order = batch.backend, schema.properties.get(CATEGORIES)
    if order is None:
        return batch[schema.name]
    index = backend.key_index([schema.dtype])
    index.add([backend.from_arrow(pa.array(order, schema.dtype))])

    def ranked(values: Column) -> Column:
        places, valid = index.find([values]), backend.valid(values)
        strangers = backend.xp.flatnonzero(all_valid(places < 0, valid))
        if len(strangers):
            value = backend.to_arrow(backend.take(values, strangers[:1]))[0].as_py()
            raise ColumnError(
                f"{value!r} has no place among the ordered categories of {schema.name!r}, which "
                f"are {order!r:.200}. Fit on data that has it, or drop the order with a Cast."
            )
        return ArrayColumn(places, valid)

    return map_values(batch[schema.name], ranked)
