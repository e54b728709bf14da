import datetime as dt
import operator
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, NvtabWarning
from tests.helpers import table
from tests.io.files import ids, put

OSLO = pd.to_datetime(["2024-01-01 00:30", "2024-01-02 00:30", None]).tz_localize("Europe/Oslo")
ROWS = table(
    id=[0, 1, 2],
    word=["a", "2024-01-02", None],
    x=pa.array([0.1, 0.2, float("nan")], pa.float32()),
    day=[dt.date(2024, 1, 1), dt.date(2024, 1, 2), None],
    at=pa.array([1, 2, None], pa.timestamp("ns")),
    zoned=pa.array(OSLO),
    big=pa.array([1, 2**63 + 1, None], pa.uint64()),
    price=[Decimal("1.10"), Decimal("2.20"), None],
    key=pa.array([uuid.UUID(int=0).bytes, uuid.UUID(int=1).bytes, None], pa.uuid()),
    size=pa.array(pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True)),
    month=pa.array(pd.array(["2024-01", "2024-02", None], "period[M]")),
)


@pytest.fixture(params=["memory", "parquet"])
def source(request, tmp_path):
    return (
        ROWS if request.param == "memory" else put(tmp_path / "x.parquet", ROWS, row_group_size=1)
    )


@pytest.mark.parametrize("name", ROWS.column_names[1:])
def test_null_can_be_tested_for(name, source):
    for null in (None, float("nan"), pd.NA):
        assert ids(source, filters=[(name, "!=", null)]) == [0, 1]
        assert ids(source, filters=[(name, "==", null)]) == [2]
    assert ids(source, filters=[(name, "in", [None])]) == [2]
    assert ids(source, filters=[(name, "not in", [None])]) == [0, 1]
    assert ids(source, filters=[(name, "in", [])]) == []


@pytest.mark.parametrize(
    "test",
    [
        ("day", ">", "2024-01-01"),
        ("day", "in", ["2024-01-02"]),
        ("day", ">=", "2024-01-01 12:00"),
        ("at", ">", "1970-01-01T00:00:00.000000001"),
        ("at", "==", pd.Timestamp(2)),
        ("zoned", ">=", "2024-01-02"),
        ("zoned", "==", "2024-01-01T23:30Z"),
        ("word", "==", dt.date(2024, 1, 2)),
        ("x", "==", 0.2),
        ("big", ">", 2**63),
        ("big", ">", 5),
        ("big", "in", [2**63 + 1]),
        ("price", "==", Decimal("2.2")),
        ("key", "==", uuid.UUID(int=1)),
        ("key", "in", [str(uuid.UUID(int=1))]),
        ("size", ">=", "mid"),
        ("month", ">", pd.Period("2024-01")),
    ],
    ids=str,
)
def test_a_value_is_compared_by_what_it_means(test, source):
    assert ids(source, filters=[test]) == [1]


@pytest.mark.parametrize("form", ["memory", "parquet"])
@pytest.mark.parametrize(
    ("value", "equal"),
    [(0.1, 0), (0.7, 1), (np.float32(0.7), 1), (Decimal("0.7"), 1), (2**30, 2), (1e300, 2.5)],
    ids=repr,
)
def test_all_comparisons_with_float32_agree_on_where_a_value_lies(value, equal, form, tmp_path):
    data = table(id=range(4), x=np.array([0.1, 0.7, 2**30, np.inf], "float32"))
    data = data if form == "memory" else put(tmp_path / "x.parquet", data, row_group_size=1)
    names = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
    for how, name in names.items():
        expected = [row for row in range(4) if getattr(operator, name)(row, equal)]
        assert ids(data, filters=[("x", how, value)]) == expected, how
    assert ids(data, filters=[("x", "in", [value])]) == [row for row in range(4) if row == equal]


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (("word", "in", "abc"), "takes a list"),
        (("id", "<", None), "null has no order"),
        (("day", ">", "01/02/2024"), "as in '2024-03-31'"),
        (("size", ">", "huge"), "not among the ordered categories"),
        (("month", ">", pd.Period("2024-01-01")), "pandas.period"),
        (("key", "==", "abc"), "not a UUID"),
    ],
    ids=str,
)
def test_an_ambiguous_test_is_refused(test, cause):
    with pytest.raises(ArgumentError, match=cause):
        ids(ROWS, filters=[test])


def test_an_expression_warns_that_it_knows_no_order():
    with pytest.warns(NvtabWarning, match="compares 'size' alphabetically"):
        assert nvt.Dataset(ROWS, filters=pc.field("size") > "i").num_rows == 1
