import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc

import nvtab as nvt
from nvtab.errors import DataError
from tests.helpers import values
from tests.io.files import Counting, ids


def put_orc(path, data, **options):
    orc.write_table(pa.table(data), path, **options)
    return path


def test_orc_types_keep_their_values(tmp_path):
    columns = {
        "id": [2**53 + 1, None],
        "small": pa.array([-1, 2], pa.int8()),
        "text": ["å", None],
        "raw": [b"\xff", b""],
        "flag": [True, None],
        "day": [dt.date(1500, 1, 2), None],
        "at": [dt.datetime(2024, 5, 1, 12, 0, 0, 5), None],
        "zoned": [dt.datetime(2024, 5, 1, 12, tzinfo=dt.UTC), None],
        "price": [Decimal("1.25"), None],
        "tags": [["a"], []],
        "home": [{"x": 1}, None],
    }
    path = put_orc(tmp_path / "a.orc", columns, compression="zstd")
    assert values(nvt.Dataset(path)) == pa.table(columns).to_pydict()


@pytest.mark.parametrize("seed", range(3))
def test_stripes_give_the_written_rows_however_they_are_cut(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows = int(random.integers(3000, 9000))
    words = pa.array(random.integers(0, 50, rows).astype(str), mask=random.random(rows) < 0.2)
    table = pa.table({"word": words, "x": random.random(rows)})
    path = put_orc(tmp_path / "a.orc", table, stripe_size=1024, batch_size=700)
    assert orc.ORCFile(path).nstripes > 2
    data = nvt.Dataset(path, part_size=int(random.integers(3000, 30_000)))
    assert data.npartitions > 1
    assert values(data) == table.to_pydict()


def test_only_the_columns_asked_for_are_fetched(tmp_path):
    noise = np.random.default_rng(0).random(200_000)
    path = put_orc(tmp_path / "wide.orc", {"id": np.arange(200_000), "x": noise})
    Counting.bytes_read.clear()
    assert ids(f"counting://{path}", columns=["id"]) == list(range(200_000))
    assert 0 < Counting.bytes_read["wide.orc"] < path.stat().st_size / 4


def test_partitions_allow_for_long_text_that_is_stored_once(tmp_path):
    columns = {"text": ["x" * 1000] * 1000}
    path = put_orc(tmp_path / "a.orc", columns, dictionary_key_size_threshold=1.0)
    assert path.stat().st_size < 10_000
    assert nvt.Dataset(path, part_size=100_000).npartitions >= 10


def test_a_name_with_a_dot_is_not_taken_for_a_field(tmp_path):
    path = put_orc(tmp_path / "a.orc", {"a.b": [1], "a": [{"b": 2}], "c.d": [3]})
    assert values(nvt.Dataset(path, columns=["a.b"])) == {"a.b": [1]}
    assert values(nvt.Dataset(path, columns=["c.d"])) == {"c.d": [3]}


def test_a_time_beyond_nanoseconds_is_refused_and_can_be_left_out(tmp_path):
    path = put_orc(tmp_path / "a.orc", {"at": [dt.datetime(9999, 12, 31)], "id": [1]})
    with pytest.raises(DataError, match="a.orc.*out of range"):
        ids(path)
    assert ids(path, columns=["id"]) == [1]


def test_a_union_is_refused_and_can_be_left_out(tmp_path):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    path = put_orc(tmp_path / "a.orc", {"odd": union, "id": [1]})
    with pytest.raises(DataError, match="'odd' in .*a.orc holds a union"):
        ids(path)
    assert ids(path, columns=["id"]) == [1]


def test_orc_cut_anywhere_is_named(tmp_path):
    path = put_orc(tmp_path / "a.orc", {"id": range(1000)})
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match="a.orc is cut short"):
            ids(path)


def test_first_bytes_tell_orc_but_not_a_header_that_starts_alike(tmp_path):
    assert ids(put_orc(tmp_path / "000000_0", {"id": [1]})) == [1]
    (tmp_path / "a.txt").write_text("ORCID,id\nx,2\n")
    assert ids(tmp_path / "a.txt") == [2]
