"""Files from nvtab's own page writer, read back by pyarrow, Polars and DuckDB."""

import decimal
import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvtab.backend import CodedColumn, host_backend
from nvtab.backend.cpu.parquet import page_writer

CPU = host_backend()
INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
TIMES = [pa.date32(), pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns")]
OURS = [*INTEGERS, *TIMES, pa.duration("us"), pa.float32(), pa.float64(), pa.string(), pa.binary()]
PYARROWS = [pa.bool_(), pa.timestamp("s"), pa.decimal128(9, 2), pa.list_(pa.int64()), pa.null()]
CODECS = ["auto", "none", "snappy", "zstd", "gzip", "brotli", "lz4"]
FLOATS = [0.0, -0.0, np.inf, -np.inf, 1e-45, 3e38, -1.5]


def entries_of(dtype, count, spread, rng):
    """Values that lie close together, far apart, or at both ends of their type."""
    if pa.types.is_floating(dtype):
        return pa.array(
            np.where(rng.random(count) < 0.3, rng.choice(FLOATS, count), rng.random(count)), dtype
        )
    if pa.types.is_integer(dtype):
        limits = np.iinfo(dtype.to_pandas_dtype())
        least = [limits.min, 0, max(limits.max - spread, 0)][rng.integers(3)]
        most = min(least + spread, limits.max)
        return pa.array(rng.integers(least, most, count, limits.dtype, endpoint=True))
    numbers = rng.integers(-min(spread, 10**5), min(spread, 10**5), count, endpoint=True)
    if pa.types.is_temporal(dtype):
        return pa.array(numbers).cast(f"int{dtype.bit_width}").view(dtype)
    make = {
        pa.bool_(): lambda n: n > 0,
        pa.decimal128(9, 2): lambda n: decimal.Decimal(n) / 100,
        pa.list_(pa.int64()): lambda n: [n] * (n % 3),
        pa.null(): lambda n: None,
    }.get(dtype, lambda n: f"é{n}" * (n % 4))
    return pa.array(map(make, numbers.tolist()), dtype)


@st.composite
def groups(draw, dtype, rows):
    """A column, coded or not, and the same values as Arrow."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.sampled_from([1, 2, 9, 300, 5_000]))
    entries = entries_of(dtype, count, draw(st.sampled_from([0, 5, 2**20, 2**58, 2**64])), rng)
    is_null = rng.random(count) < draw(st.sampled_from([0, 0, 0.3, 1]))
    entries = entries.take(pa.array(np.arange(count), mask=is_null))
    codes = rng.integers(0, count, rows).astype(draw(st.sampled_from(["uint16", "int32"])))
    codes = np.sort(codes) if draw(st.booleans()) else codes
    expected = entries.take(codes)
    if draw(st.booleans()) and not pa.types.is_list(dtype):
        return CodedColumn(codes, CPU.from_arrow(entries)), expected
    return CPU.from_arrow(expected), expected


def write(path, schema, row_groups, compression="auto"):
    with open(path, "wb") as file:
        writer = CPU.parquet_writer(file, schema, compression)
        for columns in row_groups:
            writer.write(columns)
        return writer.close()


def read_by_all(path):
    with duckdb.connect() as db:
        theirs = db.read_parquet(str(path)).to_arrow_table()
    ours = pq.read_table(path, page_checksum_verification=True)
    return [ours, pl.read_parquet(path).to_arrow(), theirs]


@pytest.mark.parametrize("dtype", OURS + PYARROWS, ids=str)
@settings(max_examples=20)
@given(st.data())
def test_a_file_reads_as_one_that_pyarrow_wrote(tmp_path_factory, dtype, data):
    folder = tmp_path_factory.mktemp("pages")
    sizes = data.draw(st.lists(st.sampled_from([0, 1, 2, 8, 257, 258, 3_001]), max_size=3))
    drawn = [{name: data.draw(groups(dtype, rows)) for name in "ab"} for rows in sizes]
    has_nulls = any(group["a"][1].null_count for group in drawn) or pa.types.is_null(dtype)
    schema = pa.schema(
        [pa.field("a", dtype, has_nulls), ("tags", pa.list_(pa.int8())), ("b", dtype)]
    )
    columns, tables = [], []
    for rows, group in zip(sizes, drawn, strict=True):
        tags = pa.array([[1]] * rows, schema[1].type)
        columns.append({"a": group["a"][0], "tags": CPU.from_arrow(tags), "b": group["b"][0]})
        tables.append(pa.table([group["a"][1], tags, group["b"][1]], schema))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page_writer, "_PAGE_ROWS", data.draw(st.sampled_from([1_000, 1 << 18])))
        footer = write(folder / "ours", schema, columns, data.draw(st.sampled_from(CODECS)))
    with pq.ParquetWriter(folder / "theirs", schema) as writer:
        for table in filter(len, tables):
            writer.write_table(table)

    assert footer.equals(pq.read_metadata(folder / "ours"))
    for ours, theirs in zip(
        read_by_all(folder / "ours"), read_by_all(folder / "theirs"), strict=True
    ):
        assert ours.equals(theirs)
        if pa.types.is_floating(dtype):  # zero keeps its sign
            assert ours["a"].cast(pa.string()).equals(theirs["a"].cast(pa.string()))
    assert statistics(footer) == statistics(pq.read_metadata(folder / "theirs"))


def statistics(footer):
    groups = map(footer.row_group, range(footer.num_row_groups))
    found = [group.column(i).statistics for group in groups for i in range(group.num_columns)]
    return [s and (s.null_count, s.has_min_max and repr((s.min_raw, s.max_raw))) for s in found]


def test_repeated_text_entries_survive_reading_as_a_dictionary(tmp_path):
    entries = CPU.from_arrow(pa.array(["b", "a", "b", None, "unused", "c"]))
    column = CodedColumn(np.array([0, 1, 2, 3, 5, 5], "int32"), entries)
    write(tmp_path / "x", pa.schema([("x", pa.string())]), [{"x": column}])
    found = pq.read_table(tmp_path / "x", read_dictionary=["x"])["x"]
    assert found.to_pylist() == ["b", "a", "b", None, "c", "c"]


@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        (np.random.default_rng(0).integers(10**12, 10**12 + 50, 20_000), "RLE_DICTIONARY"),
        (np.arange(20_000) * 7, "DELTA_BINARY_PACKED"),
        (np.random.default_rng(0).integers(0, 2**63, 20_000), "PLAIN"),
    ],
)
def test_each_encoding_is_chosen_where_it_is_small_and_is_checksummed(tmp_path, values, encoding):
    table = pa.table({"x": values})
    footer = write(tmp_path / "x", table.schema, [{"x": CPU.from_arrow(table["x"])}])
    chunk, data = footer.row_group(0).column(0), bytearray((tmp_path / "x").read_bytes())
    assert set(chunk.encodings) == {encoding, "PLAIN", "RLE"}
    pq.write_table(table, tmp_path / "theirs")
    assert len(data) < 1.02 * (tmp_path / "theirs").stat().st_size
    data[chunk.total_compressed_size] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(io.BytesIO(data), page_checksum_verification=True)


def test_a_column_longer_than_a_page_with_more_entries_than_narrow_codes_hold(tmp_path):
    rng = np.random.default_rng(0)
    text = pa.array(rng.integers(0, 70_000, 300_000), mask=rng.random(300_000) < 0.1).cast("string")
    write(
        tmp_path / "x",
        pa.schema([("x", text.type)]),
        [{"x": CPU.from_arrow(pc.dictionary_encode(text))}],
    )
    for table in read_by_all(tmp_path / "x"):
        assert table["x"].cast(text.type).combine_chunks().equals(text)
