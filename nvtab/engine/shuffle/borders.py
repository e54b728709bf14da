"""Choosing, from a sample, the borders that cut an order of rows into even partitions."""

from collections.abc import Sequence

from nvtab.backend import Array, ArrayColumn, Batch

# The number of the partition that a row came from. As the last key, it lets borders cut ties.
SOURCE = "\0source"
WEIGHT = "\0weight"
# From each partition. As many then fall between two borders, which gives sizes to about 6%.
_SAMPLED_ROWS = 256


def with_source(batch: Batch, index: int) -> Batch:
    sources = batch.backend.xp.full(batch.num_rows, index, "int64")
    return batch.with_columns({**batch, SOURCE: ArrayColumn(sources)})


def sample_of(batch: Batch, index: int) -> Batch:
    """Return a few rows with their source, and with how many rows each stands for."""
    backend, size = batch.backend, batch.num_rows
    rows = backend.xp.arange(min(size, _SAMPLED_ROWS), dtype="int64")
    if size > _SAMPLED_ROWS:  # drawn, as a stride could fall in step with a pattern in the rows
        rows = backend.draw(rows, index, size)
    weights = backend.xp.full(len(rows), size / max(len(rows), 1), "float64")
    sample = with_source(batch.take(rows).plain(), index)
    return Batch({**sample, WEIGHT: ArrayColumn(weights)}, len(rows), backend)


def borders_in(
    sample: Batch, keys: Sequence[str], count: int, descending: Sequence[bool] = ()
) -> Batch:
    """Return the sampled row with which each partition but the first begins."""
    backend, xp = sample.backend, sample.backend.xp
    if not sample.num_rows:
        return sample
    order = backend.sort_order([sample[name] for name in (*keys, SOURCE)], descending)
    reached = xp.cumsum(weights_of(sample)[order])
    places = xp.searchsorted(reached, xp.arange(1, count) * (reached[-1] / count), side="right")
    return sample.take(order[xp.minimum(places, sample.num_rows - 1)])


def weights_of(sample: Batch) -> Array:
    return sample.backend.numbers(sample[WEIGHT]).values
