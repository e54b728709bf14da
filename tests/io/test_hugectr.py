import json
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, ColumnError, OutputExistsError
from tests.io.files import names

TABLE = pa.table(
    {
        "item": [3, 2**32 - 1, 5],
        "other": ["a", "b", "c"],
        "price": [0.1, 2.0, -1.0],
        "views": [1, 2**24 + 1, 3],
        "user": pa.array([7, 8, 9], pa.int16()),
        "click": [True, False, True],
    }
)
ROLES = ["user", "item"], ["price", "views"], ["click"]


def listed_files(folder):
    count, *paths = (folder / "_file_list.txt").read_text().splitlines()
    assert int(count) == len(paths)
    return paths


def test_hugectr_parquet_has_its_types_and_side_files(tmp_path):
    nvt.Dataset(TABLE, npartitions=2).to_hugectr(tmp_path, *ROLES)
    table = pq.read_table(listed_files(tmp_path))
    assert table.column_names == ["click", "price", "views", "user", "item"]
    assert table.schema.types == [pa.float32()] * 3 + [pa.int64()] * 2
    assert table["item"].equals(TABLE["item"])
    assert json.loads((tmp_path / "_metadata.json").read_text()) == {
        "file_stats": [
            {"file_name": "part_00000.parquet", "num_rows": 2},
            {"file_name": "part_00001.parquet", "num_rows": 1},
        ],
        "cats": [{"col_name": "user", "index": 3}, {"col_name": "item", "index": 4}],
        "conts": [{"col_name": "price", "index": 1}, {"col_name": "views", "index": 2}],
        "labels": [{"col_name": "click", "index": 0}],
    }


def test_hugectr_binary_is_a_header_and_then_packed_rows(tmp_path, any_client):
    source = nvt.Dataset(TABLE, npartitions=2, client=any_client)
    source.to_hugectr(tmp_path, *ROLES, binary=True, output_files=1)
    rows = [
        struct.pack("<3fiIiI", r["click"], r["price"], r["views"], 1, r["user"], 1, r["item"])
        for r in TABLE.to_pylist()
    ]
    (path,) = listed_files(tmp_path)
    assert Path(path).read_bytes() == struct.pack("<8q", 0, 3, 1, 2, 2, 0, 0, 0) + b"".join(rows)
    with pytest.raises(OutputExistsError):
        source.to_parquet(tmp_path)
    source.to_parquet(tmp_path, overwrite=True, output_files=1)
    assert names(tmp_path) == ["_metadata", "part_00000.parquet"]


@pytest.mark.parametrize("cats", [[-1], [2**32], [1, None], [0.5], ["a"], [[1]]], ids=str)
def test_id_that_the_binary_form_cannot_hold_is_an_error(cats, tmp_path):
    with pytest.raises(ColumnError, match="'item'"):
        nvt.Dataset(pa.table({"item": cats})).to_hugectr(tmp_path, "item", [], [], binary=True)
    assert names(tmp_path) == []


def test_column_with_two_roles_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match="'user'.*one role"):
        nvt.Dataset(TABLE).to_hugectr(tmp_path, "user", "user", "click")


def test_roles_given_to_to_parquet_index_the_files_own_columns(tmp_path):
    written = nvt.Dataset(TABLE).to_parquet(tmp_path, cats="user", labels="click")
    described = json.loads((tmp_path / "_metadata.json").read_text())
    assert described["cats"] == [{"col_name": "user", "index": 4}]
    assert written.schema.select_by_tag(nvt.Tags.TARGET).column_names == ["click"]
