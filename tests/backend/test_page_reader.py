"""The kernels that decode parquet pages, against the data written and against pyarrow."""

import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nvtab as nvt
from nvtab.backend.cpu import arrow
from nvtab.backend.cpu import parquet_format as layout
from nvtab.backend.cpu.kernels import snappy
from nvtab.backend.cpu.parquet import page_reader, reader

ROWS = 17_000
TYPES = [pa.string(), pa.large_binary(), pa.int32(), pa.int64(), pa.float32(), pa.float64()]


def values(dtype, distinct, null_share, run=1, seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(0, distinct, -(-ROWS // run)).repeat(run)[:ROWS] - 3
    missing = (rng.random(-(-ROWS // run)) < null_share).repeat(run)[:ROWS]
    if pa.types.is_primitive(dtype):
        return pa.array(numbers, mask=missing).cast(dtype)
    return pa.array([f"é{n}" * (n % 5) for n in numbers], mask=missing).cast(dtype)


def written(array, **options):
    file, field = io.BytesIO(), pa.field("x", array.type, nullable=array.null_count > 0)
    pq.write_table(pa.table([array], pa.schema([field])), file, **options)
    return file.getvalue()


def decoded(data):
    """By the kernels alone; None if they leave it to pyarrow."""
    footer = pq.read_metadata(pa.BufferReader(data))
    (leaf,) = reader.leaves_of(footer)["x"]
    found = page_reader.read_chunk(pa.BufferReader(data), footer.row_group(0), leaf)
    return None if found is None else arrow.to_arrow(found)


def same(ours, theirs):
    return ours.equals(theirs.cast(ours.type))


@given(
    st.sampled_from(TYPES),
    st.sampled_from([1, 2, 255, 257, 5_000, 10**7]),
    st.sampled_from([0, 0.1, 0.9]),
    st.sampled_from([1, 9, 40]),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["none", "snappy", "zstd"]),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "version": st.sampled_from(["1.0", "2.6"]),
            "dictionary_pagesize_limit": st.sampled_from([500, 1 << 20]),
            "data_page_size": st.sampled_from([1, 1 << 20]),
            "write_page_checksum": st.booleans(),
            "use_dictionary": st.booleans(),
        }
    ),
)
def test_every_usual_form_is_decoded_to_what_was_written(dtype, distinct, nulls, run, options):
    array = values(dtype, distinct, nulls, run)
    assert same(decoded(written(array, write_batch_size=1001, **options)), array)


@pytest.mark.parametrize("writer", ["polars", "duckdb"])
def test_text_from_other_writers(writer, tmp_path):
    table, path = pa.table({"x": values(pa.string(), 300, 0.2)}), tmp_path / "x.parquet"
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path)
    else:
        duckdb.from_arrow(table).write_parquet(str(path))
    assert (
        nvt.Dataset(path).compute()["x"].replace({np.nan: None}).tolist() == table["x"].to_pylist()
    )


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (pa.bool_(), {}),
        (pa.timestamp("ns"), {"use_deprecated_int96_timestamps": True}),
        (pa.int64(), {"compression": "gzip"}),
        (pa.int64(), {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}),
    ],
)
def test_other_forms_are_left_to_pyarrow(dtype, options):
    array = pa.compute.abs(values(pa.int64(), 50, 0.2)).cast(dtype)
    assert decoded(written(array, **options)) is None


@pytest.mark.parametrize("version", ["1.0", "2.4", "2.6"])
@pytest.mark.parametrize(
    "dtype",
    [
        *map(pa.type_for_alias, ["int8", "uint8", "int16", "uint16", "uint32", "uint64"]),
        *(pa.date32(), pa.duration("s"), pa.timestamp("s"), pa.timestamp("us", "Asia/Tokyo")),
    ],
)
def test_types_that_parquet_stores_as_others_equal_pyarrows(dtype, version):
    numbers = values(pa.int64(), 50, 0.2).cast(f"int{dtype.bit_width}")  # some are negative
    data = written(numbers.view(dtype), version=version)
    assert decoded(data).equals(pq.read_table(io.BytesIO(data))["x"].combine_chunks())


@pytest.mark.parametrize("dtype", [pa.binary(), pa.int32()])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("has_checksums", [False, True])
def test_damage_never_reads_otherwise_than_in_pyarrow(dtype, version, compression, has_checksums):
    array, rng = values(dtype, 90, 0.1, run=60), np.random.default_rng(0)
    options = {"compression": compression, "data_page_version": version, "data_page_size": 1}
    data = written(array, write_page_checksum=has_checksums, write_batch_size=6000, **options)
    size = pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).total_compressed_size
    refused = 0
    for at in rng.integers(4, 4 + size, 300):
        damaged = bytearray(data)
        damaged[at] ^= 1 << rng.integers(8)
        if (ours := decoded(bytes(damaged))) is None:
            refused += 1
        elif not same(ours, array):  # damage to an unused field of a header changes nothing
            assert not has_checksums
            assert same(ours, pq.read_table(io.BytesIO(damaged))["x"].combine_chunks()), at
    assert refused > 10


@given(
    st.lists(st.tuples(st.binary(max_size=70), st.sampled_from([1, 2, 5, 40, 3_000])), max_size=9)
)
def test_snappy_undoes_the_reference_compressor(repeats):
    data = b"".join(piece * count for piece, count in repeats) * 2
    assert inflated(pa.compress(data, "snappy", asbytes=True), len(data)) == data


def test_snappy_takes_a_four_byte_offset_and_refuses_one_before_its_page():
    def copy_from(back):
        return b"\x08" + b"\x08abc" + bytes([4 << 2 | 3]) + back.to_bytes(4, "little")

    assert inflated(copy_from(3), 8) == b"abcabcab"
    assert [inflated(copy_from(back), 8) for back in (0, 4, 2**32 - 1)] == [None] * 3


def inflated(compressed, size):
    page = np.zeros((1, layout.CELLS), "int64")
    page[0, [layout.SIZE, layout.STORED_SIZE, layout.IS_COMPRESSED]] = size, len(compressed), 1
    stored = np.frombuffer(compressed + bytes(layout.PADDING), "uint8")
    out = np.zeros(size + layout.PADDING, "uint8")
    return out[:size].tobytes() if snappy.inflate_pages(stored, page, out) else None


def test_sparse_text_with_no_dictionary_is_sized_by_its_values(tmp_path):
    text = pa.compute.binary_repeat(values(pa.string(), 10**7, 0.9), 20)
    (tmp_path / "x.parquet").write_bytes(written(text, use_dictionary=False))
    nvt.Dataset(tmp_path / "x.parquet").to_parquet(
        tmp_path / "out", row_group_size=f"{text.nbytes}B"
    )
    assert pq.read_metadata(tmp_path / "out" / "_metadata").num_row_groups <= 2


def test_a_workflow_gives_the_same_from_kept_dictionaries(tmp_path):
    columns = {
        "id": values(pa.string(), 3_000, 0.1),
        "count": values(pa.int32(), 3_000, 0.2, seed=1),
    }
    table = pa.table(columns)
    pq.write_table(table, tmp_path / "x.parquet", dictionary_pagesize_limit=2_000)
    features = (
        (["id"] >> nvt.ops.Categorify(freq_threshold=2) >> nvt.ops.Rename(postfix="_id"))
        + (["id"] >> nvt.ops.HashBucket(99) >> nvt.ops.Rename(postfix="_hash"))
        + (["id"] >> nvt.ops.JoinGroupby(cont_cols=["count"], stats=["count", "sum"]))
        + ["id", "count"]
    )
    from_file, from_memory = (
        nvt.Workflow(features).fit_transform(nvt.Dataset(source)).compute()
        for source in (tmp_path / "x.parquet", table)
    )
    assert from_file.equals(from_memory)
