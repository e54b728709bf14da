"""A type keeps its meaning through reading, ops, serving and writing, or is refused by name."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, DataError, NvtabWarning
from nvtab.loader import Loader
from tests.helpers import run, table, values
from tests.io.files import put

ORDER = ["low", "mid", "high"]
SIZES = pd.DataFrame(
    {"k": [1, 1, 1, 2], "size": pd.Categorical(["high", "low", "mid", None], ORDER, ordered=True)}
)
KEYS = [uuid.UUID(int=n << 100) for n in (7, 7, 9)]


class Celsius(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "tests.celsius")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


EXTENSIONS = {
    "arrow.uuid": pa.array([key.bytes for key in KEYS], pa.uuid()),
    "pandas.period": pa.array(pd.array(["2024-01", "2024-01", "2024-03"], "period[M]")),
    "pandas.interval": pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 2, 3])),
    "arrow.opaque": pa.ExtensionArray.from_storage(
        pa.opaque(pa.int64(), "t", "v"), pa.array([1] * 3)
    ),
    "tests.celsius": pa.ExtensionArray.from_storage(Celsius(), pa.array([1, 1, 2])),
}


@pytest.fixture(params=["frame", "arrow", "parquet", "dask", "written", "polars", "function"])
def sizes(request, tmp_path):
    if request.param == "parquet":
        SIZES.to_parquet(tmp_path / "x.parquet", row_group_size=1)
    elif request.param == "polars":
        text = pl.DataFrame({"k": SIZES["k"].tolist(), "size": ["high", "low", "mid", None]})
        text.cast({"size": pl.Enum(ORDER)}).write_parquet(tmp_path / "x.parquet")
    elif request.param == "written":
        return nvt.Dataset(SIZES).to_parquet(tmp_path)
    elif request.param == "dask":
        return nvt.Dataset(nvt.Dataset(SIZES, npartitions=2).to_ddf())
    elif request.param == "function":
        node = ["k"] + (["size"] >> ops.LambdaOp(lambda c: c.astype(SIZES["size"].dtype)))
        return nvt.Workflow(node).fit_transform(nvt.Dataset(SIZES.astype({"size": "str"})))
    else:
        return nvt.Dataset(SIZES if request.param == "frame" else pa.Table.from_pandas(SIZES))
    return nvt.Dataset(tmp_path / "x.parquet")


def test_ordered_categories_compare_in_their_own_order(sizes):
    def applied(op):
        return values(nvt.Workflow(["k", "size"] >> op).fit_transform(sizes))

    assert applied(ops.Filter(lambda f: f["size"] >= "mid"))["size"] == ["high", "mid"]
    found = applied(ops.Groupby("k", "size", ["min", "max", "list"]))
    by_key = {row.pop("k"): list(row.values()) for row in pa.table(found).to_pylist()}
    assert by_key == {1: ["low", "high", ORDER], 2: [None, None, [None]]}
    assert sizes.compute()["size"].dtype == SIZES["size"].dtype
    report = sizes.inspect()["size"]
    assert (report.min, report.max) == ("low", "high")


def test_an_order_outlives_a_fill_and_a_save_and_refuses_strangers(tmp_path):
    node = (
        ["size"]
        >> ops.FillMissing("low")
        >> ops.Filter(is_large := lambda f: f["size"] > "low", label="f")
    )
    nvt.Workflow(node).fit(SIZES).save(tmp_path)
    workflow = nvt.Workflow.load(tmp_path, functions={"f": is_large})
    assert values(workflow.transform(SIZES)) == {"size": ["high", "mid"]}
    assert workflow.transform_row({"size": "high"}) == {"size": "high"}
    with pytest.raises(ColumnError, match="'huge' has no place among the ordered categories"):
        workflow.transform_row({"size": "huge"})
    shouted = nvt.Workflow(["size"] >> ops.LambdaOp(lambda column: column.str.upper())).fit(SIZES)
    assert shouted.transform_row({"size": "huge"}) == {"size": "HUGE"}
    passed = nvt.Workflow(nvt.ColumnSelector("size")).fit(SIZES)
    assert values(passed.transform(pd.DataFrame({"size": ["huge"]}))) == {"size": ["huge"]}


def test_files_that_disagree_on_an_order_or_a_period_say_so(tmp_path):
    for name, order in {"a": ["low", "high"], "b": ORDER, "c": ORDER[::-1]}.items():
        put(tmp_path / f"{name}.parquet", {"s": pd.Categorical(["low"], order, ordered=True)})
    assert nvt.Dataset(tmp_path / "[ab].parquet").compute()["s"].dtype == SIZES["size"].dtype
    with pytest.warns(NvtabWarning, match="other ordered categories"):
        assert values(nvt.Dataset(tmp_path)) == {"s": ["low"] * 3}
    for unit in "DM":
        put(tmp_path / f"p/{unit}.parquet", {"p": pd.array(["2024-01-01"], f"period[{unit}]")})
    with pytest.raises(DataError, match='pandas.period.*"D".*pandas.period.*"M"'):
        nvt.Dataset(tmp_path / "p").compute()
    fitted = nvt.Workflow(["p"] >> ops.Categorify()).fit(nvt.Dataset(tmp_path / "p/D.parquet"))
    with pytest.raises(ColumnError, match="'p' was pandas.period"):
        fitted.transform(nvt.Dataset(tmp_path / "p/M.parquet"))


@pytest.mark.parametrize("name", EXTENSIONS)
@pytest.mark.parametrize("kind", ["memory", "parquet"])
def test_an_extension_type_passes_through_and_is_no_number(name, kind, tmp_path):
    rows = table(x=EXTENSIONS[name], n=[1, 2, 3])
    data = nvt.Dataset(rows if kind == "memory" else put(tmp_path / "x.parquet", rows))
    kept = nvt.Workflow(["x", "n"] >> ops.Filter(lambda f: f["n"] > 1)).fit_transform(data)
    kept.to_parquet(tmp_path / "out")
    pq.write_table(rows[1:], tmp_path / "theirs.parquet")
    ours, theirs = (pq.read_table(tmp_path / each) for each in ("out", "theirs.parquet"))
    assert ours["x"].equals(theirs["x"]) and ours.field("x").metadata == theirs.field("x").metadata
    for op in (ops.Normalize(), ops.FillMissing(), ops.Cast("datetime64[s]"), ops.DateParts("day")):
        with pytest.raises(ColumnError, match=name):
            nvt.Workflow(["x"] >> op).fit(data)
    with pytest.raises(ColumnError, match=name):
        nvt.Dataset(rows, dtypes={"x": "float32"}).compute()


def test_periods_and_intervals_come_back_as_pandas_has_them():
    frame = pd.DataFrame(
        {name: EXTENSIONS[f"pandas.{name}"].to_pandas() for name in ("period", "interval")}
    )
    pd.testing.assert_frame_equal(nvt.Dataset(frame).compute(), frame)
    workflow = nvt.Workflow(["period"] >> ops.Categorify()).fit(frame)
    assert workflow.transform_row({"period": pd.Period("2024-03")}) == {"period": 4}
    assert workflow.vocabulary("period")["value"].tolist() == frame["period"].unique().tolist()
    assert workflow.inverse_transform(workflow.transform(frame))["period"].equals(frame["period"])


def test_a_uuid_is_one_key_in_every_spelling(tmp_path):
    data = nvt.Dataset(put(tmp_path / "x.parquet", {"id": EXTENSIONS["arrow.uuid"]}))
    node = (["id"] >> ops.Categorify() >> ops.Rename(name="n")) + ["id"]
    nvt.Workflow(node).fit(data).save(tmp_path / "saved")
    workflow, key = nvt.Workflow.load(tmp_path / "saved"), KEYS[2]
    for given in (key, str(key), key.hex.upper(), key.bytes):
        assert workflow.transform_row({"id": given}) == {"n": 4, "id": key}
        assert values(workflow.transform(pd.DataFrame({"id": [given]}))) == {"n": [4], "id": [key]}
        assert workflow.transform({"id": [given]})["id"].tolist() == [key]
    with pytest.raises(ColumnError, match="'abc' is not a UUID"):
        workflow.transform_row({"id": "abc"})
    workflow.partial_fit(table(id=[str(key), str(uuid.UUID(int=1))]))
    assert workflow.vocabulary("n")["value"].tolist() == [KEYS[0], key, uuid.UUID(int=1)]
    texts = nvt.Workflow(["id"] >> ops.Cast("str")).fit_transform(data)
    assert values(texts) == {"id": list(map(str, KEYS))}
    assert nvt.Workflow(["id"] >> ops.Categorify()).fit(texts).transform_row({"id": key}) == {
        "id": 4
    }
    with pytest.raises(ColumnError, match="'id' is arrow.uuid, but the table's 'id' is text"):
        nvt.Workflow(["id"] >> ops.JoinExternal(texts, "id")).fit(data)
    with pytest.raises(ColumnError, match="holds arrow.uuid, but its entry in vocabs holds text"):
        nvt.Workflow(["id"] >> ops.Categorify(vocabs={"id": [str(key)]})).fit(data)


TEXT_VIEW = pa.struct({"s": pa.string_view(), "l": pa.list_(pa.binary_view())})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (pa.array([{"s": "a", "l": [b"b"]}, None], TEXT_VIEW), None),
        (pa.array([[{"s": "a", "l": []}], []], pa.list_(TEXT_VIEW)), None),
        (pa.array([[("k", "v")], None], pa.map_(pa.string_view(), pa.string_view())), None),
        (pl.Series([{"s": "a"}, {"s": None}]).to_arrow(compat_level=pl.CompatLevel.newest()), None),
        (pa.ListViewArray.from_arrays([1, 0], [2, 1], pa.array([1, 2, 3])), None),
        (pa.RunEndEncodedArray.from_arrays([2], ["a"]), None),
        (pa.array([5, 0], pa.int8()).cast(pa.bool8()), [True, False]),
        (pa.array(['{"a": 1}', None]).cast(pa.json_()), None),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), None),
    ],
    ids=lambda given: str(getattr(given, "type", "")),
)
def test_every_arrow_layout_can_be_filtered_shuffled_and_written(given, expected, tmp_path):
    rows = table(x=pa.chunked_array([given, given]), n=range(4))
    node = ["x", "n"] >> ops.Filter(lambda frame: frame["n"] > 0)
    for source in (rows, rows.combine_chunks()):
        kept = nvt.Workflow(node).fit_transform(nvt.Dataset(source, filters=[("n", "<", 3)]))
        kept.to_parquet(tmp_path, shuffle="full", overwrite=True)
        found = pq.read_table(tmp_path).sort_by("n")["x"].to_pylist()
        assert found == (expected or given.to_pylist())[::-1]


def test_a_tensor_is_a_vector_and_a_sparse_column_is_dense():
    tensors = table(x=pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)))
    assert nvt.Dataset(tensors).schema["x"].list_length == 2
    sparse = pd.DataFrame({"x": pd.arrays.SparseArray([0, 0, 3])})
    assert values(run(["x"] >> ops.Clip(0, 2), sparse)) == {"x": [0, 0, 2]}
    with pytest.raises(ColumnError, match="complex128"):
        nvt.Dataset(pd.DataFrame({"x": [1j]})).compute()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5)], "both dates and times"),
        ([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)], "some have none"),
    ],
)
def test_objects_that_arrow_would_change_are_refused(cells, cause):
    with pytest.raises(ColumnError, match=cause):
        nvt.Dataset(pd.DataFrame({"x": pd.Series(cells, dtype=object)})).compute()


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_keeps_far_years_or_nanoseconds(store_schema, tmp_path):
    def spark(name, rows):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        return put(tmp_path / name, rows, row_group_size=2, **options)

    far = [
        dt.datetime(2024, 1, 1, 0, 0, 0, 1),
        None,
        dt.datetime(9999, 12, 31),
        dt.datetime(1, 1, 1),
    ]
    rows = table(at=far, n=range(4), within=[[time] for time in far])
    assert values(nvt.Dataset(spark("far.parquet", rows), npartitions=3)) == rows.to_pydict()
    fine = table(at=pa.array([-1, 1_000_000_001], pa.timestamp("ns")))
    assert values(nvt.Dataset(spark("fine.parquet", fine))) == fine.to_pydict()
    late = spark("late.parquet", table(at=pa.array([0, 0, 1], pa.timestamp("ns"))))
    with pytest.raises(DataError, match="dtypes={'at': 'datetime64.ns.'}"):
        nvt.Dataset(late).compute()
    assert nvt.Dataset(late, dtypes={"at": "datetime64[ns]"}).compute()["at"][2].value == 1


def test_an_unnamed_index_is_no_feature(tmp_path):
    frame, index = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=[7, 3, 9]), "__index_level_0__"
    frame.to_parquet(tmp_path / "a.parquet")
    frame.reset_index(drop=True).to_parquet(tmp_path / "b.parquet")
    for data in (nvt.Dataset(tmp_path), nvt.Dataset(pa.Table.from_pandas(frame))):
        features, _ = next(iter(Loader(data, batch_size=2)))
        assert list(features) == data.schema.column_names == ["x"]
    asked = nvt.Dataset(tmp_path / "a.parquet", columns=[index])
    assert values(asked.to_parquet(tmp_path.with_name("index"))) == {index: [7, 3, 9]}
    named = nvt.Workflow([index] >> ops.Clip(0, 8)).fit_transform(
        nvt.Dataset(tmp_path / "a.parquet")
    )
    assert values(named) == {index: [7, 3, 8]}


def test_a_meaning_that_cannot_be_had_comes_with_a_warning(tmp_path):
    SIZES.to_parquet(tmp_path / "x.parquet", use_dictionary=False)
    with pytest.warns(NvtabWarning, match="does not store the order"):
        assert values(nvt.Dataset(tmp_path / "x.parquet")) == values(SIZES)
    for dtype in (pa.uuid(), "period[M]", SIZES["size"].dtype):
        with pytest.warns(NvtabWarning, match="cannot convert to"):
            nvt.Dataset(SIZES, dtypes={"size": dtype})


def test_a_function_that_categories_refuse_still_runs():
    with pytest.warns(NvtabWarning, match="gets plain values"):
        found = run(["size"] >> ops.LambdaOp(lambda column: column.fillna("no") + "!"), SIZES)
    assert values(found) == {"size": ["high!", "low!", "mid!", "no!"]}
    numbers = SIZES.assign(n=pd.Categorical([3, 1, 2, 2], [3, 2, 1], ordered=True))
    with pytest.raises(ColumnError, match="'n' has an order of its own"):
        run(["k"] >> ops.JoinGroupby("n", "max"), numbers)
