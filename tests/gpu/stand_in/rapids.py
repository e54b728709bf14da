import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

import nvtab
from tests.gpu.strict import Strict, counts, on_device

xp, frames = Strict(np), Strict(pd)


def pool_memory():
    pass


def _as_in_cudf(dtype):
    """It has no dates and no null type."""
    if pa.types.is_list(dtype):
        return pa.list_(_as_in_cudf(dtype.value_type))
    return {pa.date32(): pa.timestamp("s"), pa.null(): pa.string()}.get(dtype, dtype)


def from_arrow(array):
    array = array.cast(_as_in_cudf(array.type))
    if pa.types.is_temporal(array.type) or pa.types.is_floating(array.type):
        return Strict(array.to_pandas())
    return Strict(pd.Series(pd.arrays.ArrowExtensionArray(array)))


def to_arrow(series):
    array = pa.array(on_device(series), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def arrow_type(series):
    return to_arrow(series).type


def plain(series):
    array = to_arrow(series)
    return (
        from_arrow(array.cast(pa.timestamp(array.type.unit)))
        if getattr(array.type, "tz", None)
        else from_arrow(array.cast(nvtab.dtypes.canonical(array.type)))
    )


def from_user(values):
    return (
        Strict(values.reset_index(drop=True))
        if isinstance(values, pd.Series) and values.dtype != object
        else None
    )


def to_user(columns, num_rows):
    """A plain frame, as the functions in the tests are written for pandas."""
    table = pa.table({name: to_arrow(series) for name, series in columns.items()})
    frame = nvtab.Dataset(table, cpu=True)._flow.source.batch.to_frame(
        nvtab.Schema.from_arrow(table.schema)
    )
    for name, series in columns.items():
        if isinstance(series.dtype, pd.CategoricalDtype):
            frame[name] = on_device(series)
    return frame if columns else pd.DataFrame(index=pd.RangeIndex(num_rows))


def to_array(series):
    array = to_arrow(series)
    assert not array.null_count or pa.types.is_floating(array.type), "cuDF refuses nulls here"
    return Strict(array.to_numpy(zero_copy_only=False).copy())


def with_nulls(series, valid):
    return from_arrow(pc.if_else(on_device(valid), to_arrow(series), None))


def take(series, rows):
    rows = on_device(rows)
    assert (rows >= 0).all(), "cuDF wraps negative rows around"
    return from_arrow(to_arrow(series).take(pa.array(rows, mask=rows >= len(series))))


def list_parts(lists):
    array = to_arrow(lists)
    return from_arrow(pc.list_value_length(array)), from_arrow(array.flatten())


def lists(offsets, values, valid):
    mask = None if valid is None else pa.array(~on_device(valid))
    edges = pa.array(on_device(offsets), pa.int32())
    return from_arrow(pa.ListArray.from_arrays(edges, to_arrow(values), mask=mask))


def null_count(series):
    return to_arrow(series).null_count


def text_bytes(text):
    counts["syncs"] += 1
    return pc.sum(pc.binary_length(to_arrow(text)), min_count=0).as_py()


def hash_text(text, seed):
    spelt = ("?" if each is None else each for each in to_arrow(text).tolist())
    hashes = [xxhash.xxh64_intdigest(each.encode(), seed) for each in spelt]
    return Strict(pd.Series(hashes, dtype="uint64"))


def parse_hex(digits):
    words = np.array([int(each, 16) for each in to_arrow(digits).tolist()], "uint64")
    return Strict(pd.Series(words.view("int64")))


def read_parquet(path, columns, groups, rows):
    counts.update(["reads", "syncs"])
    file = pq.ParquetFile(path)
    if rows is not None:
        first = sum(file.metadata.row_group(earlier).num_rows for earlier in range(groups[0]))
        rows = rows[0] - first, rows[1]
    names = [file.schema_arrow.names[place] for place in columns]
    table = file.read_row_groups(groups, names).slice(*rows or ())
    plain = (nvtab.dtypes.canonical(column.type) for column in table)
    return {n: from_arrow(table[n].cast(dtype)) for n, dtype in zip(names, plain, strict=True)}


class parquet_writer:
    def __init__(self, sink, schema, codec):
        self._footers = []
        options = {"compression": codec, "metadata_collector": self._footers}
        self._writer = pq.ParquetWriter(sink, schema, **options)

    def write(self, columns):
        table = pa.table(list(map(to_arrow, columns)), schema=self._writer.schema)
        self._writer.write_table(table, max(len(table), 1))

    def close(self):
        self._writer.close()
        self._footers[0].write_metadata_file(sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()
