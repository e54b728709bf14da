import bz2
import codecs
import gzip
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import DataError, NvtabWarning
from tests.helpers import values
from tests.io.files import ids

PLAIN = b'{"id": 1, "city": "Troms\xc3\xb8"}\n{"id": 2, "city": null}\n'


@pytest.fixture(params=[40, 1 << 22], ids=["a range a line", "one range"])
def any_ranges(request, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.ranges.RANGE_BYTES", request.param)


def put_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def column(tmp_path, cells):
    """A file whose column `x` holds the cells, on lines of more than 40 bytes."""
    rows = [{"id": i, "x": cell, "pad": "-" * 30} for i, cell in enumerate(cells)]
    return put_rows(tmp_path / "a.jsonl", rows)


def stored(path, **options):
    """The rows as Arrow holds them, since pandas makes floats of whole numbers beside nulls."""
    return nvt.Dataset(path, **options)._read_whole(None)[0].to_arrow()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", PLAIN.rstrip()),
        ("a.ndjson", codecs.BOM_UTF8 + PLAIN.replace(b"\n", b"\r\n")),
        ("a.JSON", b"\n" + PLAIN.replace(b"\n", b"\n \t\n\n  ")),
        ("a.jsonl", PLAIN.replace(b"\n", b"\r")),
        ("a.jsonl", PLAIN.decode().encode("utf-16")),
        ("a.jsonl.gz", gzip.compress(PLAIN[:9]) + gzip.compress(PLAIN[9:])),
        ("a.json.bz2", bz2.compress(PLAIN)),
        ("a.ndjson.xz", lzma.compress(PLAIN)),
        ("a.jsonl.zst", pa.compress(PLAIN, "zstd", asbytes=True)),
    ],
    ids=range(9),
)
def test_the_same_rows_are_read_however_they_are_saved(name, data, tmp_path, any_ranges):
    (tmp_path / name).write_bytes(data)
    for path in (tmp_path, tmp_path / name):
        assert values(nvt.Dataset(path)) == {"id": [1, 2], "city": ["Tromsø", None]}


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([1, 2, 0.5], pa.float64()),
        ([None, None, "a"], pa.string()),
        ([None, None], pa.null()),
        ([2**53 + 1, None, -(2**63)], pa.int64()),
        ([1, None, 2**64 - 1], pa.uint64()),
        ([1, 1e300, 2**53], pa.float64()),
        (["2024-01-02", "2024-01-02T03:04:05+02:00", "soon"], pa.string()),
        (["2024-01-02"], pa.string()),
        (["NaN", 'a\\"NaN', "\\", "x" * 100_000], pa.string()),
        ([[], None, [None, 1], [0.5]], pa.list_(pa.float64())),
        ([[], None, []], pa.list_(pa.null())),
        ([[None, None], []], pa.list_(pa.float64())),
        ([[[1]], [[2**63]]], pa.list_(pa.list_(pa.uint64()))),
        ([{"at": "2024-01-02"}, None], pa.struct({"at": pa.string()})),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_column_gets_the_type_that_holds_all_its_values(cells, dtype, tmp_path, any_ranges):
    path = column(tmp_path, cells)
    assert nvt.Dataset(path).schema["x"].arrow_type == dtype
    assert stored(path)["x"].to_pylist() == cells


def test_nested_values_that_are_always_null_can_be_written(tmp_path):
    rows = [{"cart": [{"sku": 1, "coupon": None}] * 3, "tags": [], "none": [None, None]}]
    written = nvt.Dataset(put_rows(tmp_path / "in/a.jsonl", rows)).to_parquet(tmp_path / "out")
    assert stored(tmp_path / "out").to_pylist() == rows
    assert written.num_rows == 1


def test_nan_is_null(tmp_path):
    nan = float("nan")
    path = put_rows(tmp_path / "a.jsonl", [{"s": '"NaN\\', "x": nan, "v": [nan, 1.5]}, {"x": 2.5}])
    expected = {"s": ['"NaN\\', None], "x": [None, 2.5], "v": [[None, 1.5], None]}
    assert stored(path).to_pydict() == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([1, None, "a"], r"text \(.*line 3\) and a whole number \(.*line 1\)"),
        ([True, 1], r"a boolean \(.*line 1\) and a whole number \(.*line 2\)"),
        ([[1], 1], r"an array \(.*line 1\)"),
        ([{"y": [1]}, {"y": ["a"]}], r"'x.y\[\]' holds text \(.*line 2\)"),
        ([2**53 + 1, 0.5], r"a float \(.*line 2\) and .* too large for a float \(.*line 1\)"),
        ([[0.5], [-(2**53) - 1]], "too large for a float"),
        ([-1, 2**63], r"negative .* too large for int64 \(.*line 2\)"),
        ([1, 2**64], r"more than 64 bits \(.*a.jsonl, line 2\)"),
    ],
    ids=str,
)
def test_values_that_no_type_holds_are_named_and_can_be_left_out(
    cells, cause, tmp_path, any_ranges
):
    path = column(tmp_path, cells)
    with pytest.raises(DataError, match=f"{cause}.*columns="):
        ids(path)
    assert ids(path, columns=["id"]) == list(range(len(cells)))


def test_an_id_with_a_decimal_point_is_not_rounded_in_silence(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1234567890123456800.0}\n')
    assert ids(tmp_path) == [1.2345678901234568e18]
    (tmp_path / "a.jsonl").write_text('{"id": 9007199254740993.0}\n')
    with pytest.raises(DataError, match="too large for a float.*line 1"):
        ids(tmp_path)


def test_dtypes_allow_rounding_and_make_times(tmp_path):
    rows = [{"x": 2**53 + 1, "at": "2024-01-02T03:04:05.5"}, {"x": 0.5, "at": None}]
    types = {"x": "float64", "at": "datetime64[ms]"}
    found = values(nvt.Dataset(put_rows(tmp_path / "a.jsonl", rows), dtypes=types))
    assert found == {"x": [2.0**53, 0.5], "at": [pd.Timestamp("2024-01-02 03:04:05.5"), None]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": 3, "city": "Os', "cut short"),
        (b'{"id": 3, "id": 4}', "specified twice"),
        (b'{"id": 3},', "not JSON"),
        (b"null", "not an object"),
        (b'[{"id": 3}]', "not an object"),
        (b'{"id":\n3}', "one object on each line"),
        (b'{"city": "Troms\xf8"}', "not UTF-8"),
        (b'\0\0\0\n{"id": 3}', "not JSON"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_line_is_named(line, cause, tmp_path, any_ranges):
    (tmp_path / "a.jsonl").write_bytes(PLAIN + b"\n" + line)
    with pytest.raises(DataError, match=f"a.jsonl, line 4: .*{cause}"):
        ids(tmp_path)


@pytest.mark.parametrize("depth", [33, 500, 5000])
def test_deep_nesting_is_refused(depth, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(DataError, match="a.jsonl.*(32 levels|recursion)"):
        ids(tmp_path)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_is_refused_with_a_way_to_convert_it(indent, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"id": 1}, {"id": 2}], indent=indent))
    with pytest.raises(DataError, match="a.json, line 1: .*lines=True"):
        ids(tmp_path / "a.json")


def test_a_table_in_one_object_is_not_taken_for_one_row_in_silence(tmp_path):
    pd.DataFrame({"id": [1, 2]}).to_json(tmp_path / "a.json")
    with pytest.warns(NvtabWarning, match="read as one row"):
        assert nvt.Dataset(tmp_path).num_rows == 1


def test_a_cut_archive_and_an_endless_line_are_named(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(PLAIN)[:-9])
    with pytest.raises(DataError, match="a.jsonl.gz is cut short"):
        ids(tmp_path)
    for module in ("ranges", "jsonl_lines"):
        monkeypatch.setattr(f"nvtab.io.formats.{module}.MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(DataError, match="line 2: it is longer than the limit of 1 MiB"):
        ids(column(tmp_path, ["a", "a" * (1 << 20)]))


def test_files_share_types_and_nested_keys(tmp_path):
    put_rows(tmp_path / "a.jsonl", [{"id": 1, "user": {"age": 30}}])
    put_rows(tmp_path / "b.jsonl", [])
    put_rows(tmp_path / "c.jsonl", [{"user": {"name": "x", "age": 0.5}, "id": 2**63}])
    users = [{"age": 30.0, "name": None}, {"age": 0.5, "name": "x"}]
    assert stored(tmp_path).to_pydict() == {"id": [1, 2**63], "user": users}
    assert nvt.Dataset(tmp_path / "b.jsonl").num_rows == 0


def test_keys_that_are_data_are_refused_and_can_be_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.jsonl.MAX_COLUMNS", 2000)
    path = put_rows(tmp_path / "a.jsonl", [{"id": i, "by": {f"k{i}": 1}} for i in range(3000)])
    with pytest.raises(DataError, match="2,000 distinct keys.*'by'"):
        ids(path)
    assert ids(path, columns=["id"]) == list(range(3000))


def test_sparse_rows_are_decoded_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.jsonl_lines._MOST_CELLS", 30)
    path = put_rows(tmp_path / "a.jsonl", [{f"k{i}": i} for i in range(10)])
    expected = {f"k{i}": [i if row == i else None for row in range(10)] for i in range(10)}
    assert stored(path, npartitions=4).to_pydict() == expected


def test_a_fit_of_two_passes_sees_a_key_that_appears_late(tmp_path, any_ranges):
    rows = [{"id": 0, "tags": ["a"]}] * 5 + [{"age": 20}, {"age": 40, "tags": ["b"]}]
    data = nvt.Dataset(put_rows(tmp_path / "a.jsonl", rows))
    ages = ["age"] >> ops.FillMedian() >> ops.NormalizeMinMax()
    untouched = ["tags"]
    found = values(nvt.Workflow(ages + untouched).fit_transform(data))
    assert found == {"age": [0.5] * 5 + [0, 1], "tags": [["a"]] * 5 + [None, ["b"]]}


_CELLS = {
    "whole": st.integers(-(2**63), 2**63 - 1),
    "hash": st.integers(0, 2**64 - 1),
    "number": st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False),
    "text": st.text() | st.dates().map(str) | st.just("NaN"),
    "flag": st.booleans(),
    "list": st.lists(st.none() | st.integers(0, 2**64 - 1), max_size=3),
}
_ROWS = st.fixed_dictionaries({}, optional={k: st.none() | v for k, v in _CELLS.items()})


@settings(max_examples=25)
@given(st.lists(_ROWS, min_size=1), st.integers(1, 400), st.integers(1, 4), st.booleans())
def test_rows_are_those_of_pythons_json_however_they_are_cut(
    tmp_path_factory, rows, size, count, is_ascii
):
    path = tmp_path_factory.mktemp("rows") / "a.jsonl"
    lines = [json.dumps({"id": i} | row, ensure_ascii=is_ascii) for i, row in enumerate(rows)]
    path.write_bytes("\n".join(lines).encode())
    read = [json.loads(line) for line in path.read_bytes().splitlines()]
    names = list(dict.fromkeys(name for row in read for name in row))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nvtab.io.formats.ranges.RANGE_BYTES", size)
        found = stored(path, npartitions=count)
    assert found.column_names == names
    assert found.to_pylist() == [{name: row.get(name) for name in names} for row in read]


def test_a_fitted_workflow_reads_times_and_ids_as_in_its_fit(tmp_path):
    train = pd.DataFrame({"at": pd.to_datetime(["2020-05-01"] * 2), "id": ["7", "x"]})
    node = (["at"] >> ops.DateParts("hour")) + (["id"] >> ops.Categorify())
    path = put_rows(tmp_path / "a.jsonl", [{"at": "2024-01-01T10:00:00.000", "id": 7}])
    made = nvt.Workflow(node).fit(train).transform(nvt.Dataset(path))
    assert values(made) == {"at_hour": [10], "id": [3]}


def test_a_filter_by_time_warns_unless_the_text_is_read_as_times(tmp_path):
    path = put_rows(tmp_path / "a.jsonl", [{"id": 1, "at": "2024-01-01T10:00:00.000"}])
    afternoon = [("at", ">=", "2024-01-01 12:00")]
    with pytest.warns(NvtabWarning, match="compares it as text"):
        ids(path, filters=afternoon)
    assert ids(path, filters=afternoon, dtypes={"at": "datetime64[us]"}) == []


def test_packed_tables_in_one_object_each_are_warned_of(tmp_path):
    for name in "ab":
        pd.DataFrame({"id": [1, 2]}).to_json(tmp_path / f"{name}.json.gz")
    with pytest.warns(NvtabWarning, match="one JSON object"):
        assert nvt.Dataset(tmp_path).num_rows == 2
