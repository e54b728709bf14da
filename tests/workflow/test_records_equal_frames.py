"""`transform_row` gives what `transform` gives, for every type that a Dataset can hold."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import dtypes, ops
from nvtab.errors import ColumnError
from tests.helpers import table, values


def cells(dtype, strategy):
    lists = st.lists(st.none() | strategy, min_size=2, max_size=5)
    return lists.map(lambda drawn: pa.array(drawn, dtype))


def integers(dtype):
    limits = np.iinfo(dtype.to_pandas_dtype())
    return st.integers(limits.min, limits.max) | st.sampled_from([limits.min, limits.max])


def counted(dtype, most):
    held = pa.type_for_alias(f"int{dtype.bit_width}")
    return cells(held, st.integers(0, most)).map(lambda array: array.cast(dtype))


def through_pandas(dtype, strategy):
    lists = st.lists(st.none() | strategy, min_size=2, max_size=5)
    return lists.map(lambda drawn: pa.array(pd.array(drawn, dtype)))


TEXT, SMALL = st.text(max_size=3), st.integers(-3, 3)
WHOLE = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
UNITS = dtypes.TIME_UNITS
COLUMNS = {
    **{str(dtype): cells(dtype, integers(dtype)) for dtype in WHOLE},
    "float16": cells(pa.float32(), st.floats(-9, 9, width=16)).map(lambda a: a.cast(pa.float16())),
    "float32": cells(pa.float32(), st.floats(-(2.0**60), 2.0**60, width=32)),
    "float64": cells(pa.float64(), st.floats(-1e60, 1e60) | st.just(float("nan"))),
    "bool": cells(pa.bool_(), st.booleans()),
    "decimal": cells(pa.decimal128(9, 2), st.decimals(-999, 999, places=2)),
    "whole decimal": cells(pa.decimal128(20, 0), st.decimals(2**60, 2**60 + 9, places=0)),
    "text": cells(pa.string(), TEXT),
    "text view": cells(pa.string_view(), TEXT),
    "categories": cells(pa.string(), TEXT).map(pa.Array.dictionary_encode),
    "ordered": through_pandas(pd.CategoricalDtype([*"cab"], True), st.sampled_from("abc")),
    "bytes": cells(pa.binary(), st.binary(max_size=3)),
    "uuid": cells(pa.uuid(), st.uuids().map(lambda key: key.bytes)),
    "date": cells(pa.date32(), st.dates(dt.date(1700, 1, 1), dt.date(2200, 1, 1))),
    **{f"time in {u}": counted(pa.timestamp(u), 2 * 10**9 * n) for u, n in UNITS.items()},
    **{
        f"zoned {u}": counted(pa.timestamp(u, "Europe/Oslo"), 2 * 10**9 * n)
        for u, n in UNITS.items()
    },
    **{f"duration in {u}": counted(pa.duration(u), 10**6 * n) for u, n in UNITS.items()},
    "time of day": counted(pa.time32("s"), 86_399),
    "period": through_pandas("period[M]", SMALL.map(lambda n: pd.Period("2024-01") + n)),
    "interval": through_pandas("interval[float64]", SMALL.map(lambda n: pd.Interval(n, n + 0.5))),
    "null": cells(pa.null(), st.none()),
    "struct": cells(
        pa.struct({"a": pa.int8(), "b": pa.string()}), st.builds(dict, a=SMALL, b=TEXT)
    ),
    "map": cells(pa.map_(pa.string(), pa.int8()), st.lists(st.tuples(TEXT, SMALL), max_size=2)),
    "vector": cells(pa.list_(pa.float32(), 2), st.lists(SMALL, min_size=2, max_size=2)),
    **{
        f"list of {dtype}": cells(pa.list_(dtype), st.lists(st.none() | items, max_size=3))
        for dtype, items in [
            (pa.uint64(), integers(pa.uint64())),
            (pa.string(), TEXT),
            (pa.timestamp("ns"), st.integers(0, 9)),
            (pa.binary(), st.binary(max_size=2)),
            (pa.list_(pa.int16()), st.lists(SMALL, max_size=2)),
        ]
    },
}
OPS = {
    "id": ops.Categorify(num_buckets=3),
    "hash": ops.HashBucket(1000),
    "count": ops.JoinGroupby(),
    "scaled": ops.Normalize(out_dtype="float64"),
    "bucket": ops.Bucketize([0, 1.5]),
    "parts": ops.DateParts(["hour", "second"]),
    "text": ops.Cast("str"),
    "null": ops.LambdaOp(lambda column: column.isna()),
}


def suited(data):
    """The input itself, and every op that can be fitted on it and applied to it."""
    node = nvt.ColumnSelector("x") >> ops.Rename(name="same")
    for name, op in OPS.items():
        branch = ["x"] >> op >> ops.Rename(postfix=f"_{name}")
        try:
            nvt.Workflow(branch).fit_transform(data)
        except ColumnError:
            continue
        node += branch
    return node


def as_listed(output):
    """Rows of Python values, in which pandas' own types are pandas' objects."""
    columns = {
        name: [
            c if ok.as_py() else None
            for c, ok in zip(output[name].to_pandas(), output[name].is_valid(), strict=True)
        ]
        if "pandas." in str(output[name].type)
        else output[name].to_pylist()
        for name in output.column_names
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.filterwarnings("ignore:.*found only nulls")
@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=6)
@given(data=st.data())
def test_each_row_is_served_as_the_frame_was_transformed(kind, data):
    rows = table(x=data.draw(COLUMNS[kind]))
    workflow = nvt.Workflow(suited(rows)).fit(rows)
    expected = as_listed(workflow.transform(rows))
    # As Arrow gives the values, and as a user who walks through a frame gets them.
    frame = nvt.Dataset(rows).compute()
    for records in (as_listed(rows), [{"x": cell} for cell in frame["x"].array]):
        assert list(map(workflow.transform_row, records)) == expected
    assert as_listed(pa.Table.from_pandas(workflow.transform(frame))) == expected


@pytest.mark.parametrize("fitted", ["datetime64[s]", "datetime64[ms]", "date"])
def test_a_finer_time_is_served_by_its_value(fitted):
    day, now = dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 13, 5, 9, 123_456)
    train = nvt.Dataset(table(at=[day]), dtypes={"at": fitted})
    workflow = nvt.Workflow((["at"] >> ops.DateParts("hour")) + (["at"] >> ops.Categorify()))
    workflow.fit(train)
    assert workflow.transform_row({"at": now}) == {"at_hour": 13, "at": 2}
    assert values(workflow.transform(table(at=[now, day]))) == {"at_hour": [13, 0], "at": [2, 3]}
    counts = nvt.Workflow(["at"] >> ops.Cast("int64")).fit(train)
    assert [counts.transform_row({"at": day})["at"]] == values(counts.transform(train))["at"]
    with pytest.raises(ColumnError, match="lose data|would be lost"):
        counts.transform_row({"at": now})


def test_nanoseconds_survive_in_every_container():
    times = pd.to_datetime([1, 2, 2])
    workflow = nvt.Workflow(["at"] >> ops.Categorify()).fit(pd.DataFrame({"at": times}))
    assert workflow.transform({"at": list(times)})["at"].tolist() == [4, 3, 3]
    assert workflow.transform(pd.DataFrame({"at": times.astype(object)}))["at"].tolist() == [
        4,
        3,
        3,
    ]
    for value in (times[0], times[0].to_datetime64()):
        assert workflow.transform_row({"at": value}) == {"at": 4}


def test_lists_of_uuids_are_served_from_text():
    keys = [uuid.UUID(int=n) for n in (1, 2)]
    flat = pa.array([key.bytes for key in keys], pa.uuid())
    workflow = nvt.Workflow(["x"] >> ops.Categorify()).fit(
        table(x=pa.ListArray.from_arrays([0, 2], flat))
    )
    for given_keys in (keys, list(map(str, keys))):
        assert workflow.transform_row({"x": given_keys}) == {"x": [3, 4]}


@pytest.mark.parametrize(
    ("fitted", "value"),
    [
        (pa.array([{"a": 1}]), {"a": 1.7}),
        (pa.array([{"a": 1}]), {"a": 1, "b": 2}),
        (pa.array([1], pa.time32("s")), dt.time(1, 0, 0, 5)),
        (pa.array([1], pa.time32("s")), 3600),
        (pa.array([1]), 2**70),
    ],
    ids=str,
)
def test_a_value_that_the_fitted_type_would_change_is_refused(fitted, value):
    workflow = nvt.Workflow(nvt.ColumnSelector("x")).fit(table(x=fitted))
    with pytest.raises(ColumnError, match="The field 'x'"):
        workflow.transform_row({"x": value})


def test_numpys_times_are_served_in_any_unit():
    workflow = nvt.Workflow(["at"] >> ops.DateParts("hour")).fit(table(at=pd.to_datetime([0])))
    for text, hour in (("2020-01-05", 0), ("2020-01-05T03:00", 3), ("NaT", None)):
        assert workflow.transform_row({"at": np.datetime64(text)}) == {"at_hour": hour}
