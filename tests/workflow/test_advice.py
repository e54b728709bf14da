"""The remedy that a message names is taken from its text, followed, and gives the right values."""

import datetime as dt
import re

import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, DataError
from tests.helpers import run, table, values
from tests.io.files import put

TIME = dt.datetime(2014, 10, 21, 5)
SECONDS = int(TIME.replace(tzinfo=dt.UTC).timestamp())


def message_of(call, *arguments):
    with pytest.raises((ColumnError, DataError)) as raised:
        call(*arguments)
    return str(raised.value).splitlines()[0]


def op_in(message):
    return eval(re.search(r"(Cast|LambdaOp)\(.*\)", message)[0], {**vars(ops), "pd": pd})


def option_in(message):
    pattern = r"(date_format='.*?'|na_values=\[.*?\]|dtypes=\{.*?\})"
    return eval(f"dict({re.search(pattern, message)[0]})")


@pytest.mark.parametrize("kind", ["frame", "csv"])
@pytest.mark.parametrize(
    "value",
    [
        *(SECONDS * 1000**power for power in range(4)),
        SECONDS + 0.5,
        14102105,
        2014102105,
        20141021050000,
        "14102105",
        str(SECONDS),
        "2014-10-21 05:00:00",
        "2014-10-21 05:00:00 UTC",
    ],
    ids=repr,
)
def test_advice_on_times_suits_their_values(value, kind, tmp_path):
    frame, parts = (
        pd.DataFrame({"at": [value, None], "n": 1}).convert_dtypes(),
        ops.DateParts(["year", "day", "hour"]),
    )
    frame.to_csv(tmp_path / "x.csv", index=False)
    is_time = "-" in str(value)
    data = nvt.Dataset(frame if kind == "frame" or is_time else tmp_path / "x.csv")
    message = message_of(nvt.Workflow(["at"] >> parts).fit, data)
    if "date_format" in message:
        found = run(
            ["at"] >> parts, nvt.Dataset(tmp_path / "x.csv", **option_in(message)).compute()
        )
    else:
        found = nvt.Workflow(["at"] >> op_in(message) >> parts).fit_transform(data)
    assert values(found) == {"at_year": [2014, None], "at_day": [21, None], "at_hour": [5, None]}


def test_no_cast_is_named_for_values_that_nobody_has_seen():
    hours = table(at=[14102105], day=[45000])
    changed = ["at"] >> ops.LambdaOp(lambda column: column * 100)
    for node in (changed, nvt.ColumnSelector("day")):
        assert "Cast(" not in message_of(nvt.Workflow(node >> ops.DateParts("day")).fit, hours)
    fitted = nvt.Workflow(["at"] >> ops.DateParts("day")).fit(table(at=[TIME]))
    assert "dtypes=" not in message_of(fitted.transform, hours)


@pytest.mark.parametrize("cell", ["#DIV/0!", "$19.99"])
@pytest.mark.parametrize("op", [ops.Normalize(), ops.FillMissing(-1), ops.FillMissing()], ids=repr)
def test_one_bad_cell_among_numbers_is_found(cell, op, tmp_path):
    node = ["price"] >> op >> ops.Clip(-9)  # which meets the text that FillMissing() lets through
    cells = ["1.5", "NA", "2.5", cell, "3.5"]
    (tmp_path / "x.csv").write_text("n,price\n" + "".join(f"1,{each}\n" for each in cells))
    listed = nvt.Workflow(cont_names=["price"])
    listed.add_feature(op)
    expected = values(run(node, table(price=[1.5, None, 2.5, None, 3.5])))["price"]
    for workflow in (nvt.Workflow(node), listed):
        message = message_of(workflow.fit, nvt.Dataset(tmp_path / "x.csv"))
        assert f"{cell!r} ({tmp_path}/x.csv, line 5)" in message and "cont_names" not in message
        mended = nvt.Dataset(tmp_path / "x.csv", **option_in(message))
        assert values(workflow.fit_transform(mended))["price"] == expected
    data = nvt.Dataset(put(tmp_path / "x.parquet", {"price": [*cells[:1], None, *cells[2:]]}))
    message = message_of(nvt.Workflow(node).fit, data)
    assert f"{cell!r} ({tmp_path}/x.parquet)" in message
    assert (
        values(nvt.Workflow(["price"] >> op_in(message) >> op).fit_transform(data))["price"]
        == expected
    )


def test_advice_on_text_is_in_the_terms_of_the_api():
    listed, cities = nvt.Workflow(cont_names=["x"]), table(x=["Oslo"])
    listed.add_feature(ops.LogOp())
    assert "move it to cat_names" in message_of(listed.fit, cities)
    graph = nvt.Workflow(["x"] >> ops.Clip(0, 2))
    assert "with Categorify" in message_of(graph.fit, cities)
    cast = op_in(message_of(graph.fit, digits := table(x=["1", "3.5"])))
    assert values(run(["x"] >> cast >> ops.Clip(0, 2), digits)) == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (pa.array([7]), "7"),
        (pa.array([0.5], pa.float32()), "0.5"),
        (pa.array(["7"]), 7),
        (pa.array([TIME], pa.timestamp("ms")), str(TIME)),
        (pa.array([TIME], pa.timestamp("us", "Europe/Oslo")), f"{TIME} UTC"),
        (pa.array([TIME.date()]), str(TIME.date())),
        (pa.array([7]).cast(pa.decimal128(21, 2)), "7.00"),
        (pa.array([[7]]), ["7"]),
    ],
    ids=str,
)
def test_the_type_that_is_named_for_other_data_gives_the_fitted_id(fitted, given):
    workflow = nvt.Workflow(["x"] >> ops.Categorify()).fit(table(x=fitted))
    option = option_in(message_of(workflow.transform, table(x=[given])))
    found = workflow.transform(nvt.Dataset(table(x=[given]), **option))
    assert values(found) == values(workflow.transform(table(x=fitted)))


def test_the_remedy_for_an_overflow_works_on_integers_that_floats_round():
    data = table(k=[1, 1], x=[2**63 - 1, -(2**63) + 1], big=[2**62 + 1] * 2)
    lag, total = ops.DifferenceLag("k"), ops.Groupby("k", aggs="sum")
    for name, op, expected in (("x", lag, -(2.0**64)), ("big", total, 2.0**63)):
        remedy = op_in(message_of(run, [name] >> op, pa.concat_tables([data] * 4)))
        assert run([name] >> remedy >> op, data).iloc[-1, 0] == expected


@pytest.mark.parametrize(
    ("column", "op", "expected"),
    [
        (pd.array(["2024-03"], "period[M]"), ops.DateParts("month"), 3),
        (pd.cut([1], [0, 2]), ops.Categorify(), 3),
        (pa.array([5]).cast(pa.opaque(pa.int64(), "t", "v")), ops.Clip(0, 4), 4),
    ],
    ids=["period", "interval", "other"],
)
def test_the_remedy_for_an_extension_type_works(column, op, expected):
    data = table(x=column)
    assert (
        run(["x"] >> op_in(message_of(run, ["x"] >> op, data)) >> op, data).iloc[0, 0] == expected
    )


@pytest.mark.parametrize("cell", ["2.5", "007", "abc", "12345678901234567890123"])
def test_the_type_that_is_named_for_a_late_cell_holds_it(cell, tmp_path, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.csv.sampling._HEAD_BYTES", 16)
    monkeypatch.setattr("nvtab.io.formats.csv.sampling._PROBES", 0)
    (tmp_path / "x.csv").write_text("n,x\n" + "1,1\n" * 50 + f"1,{cell}\n1,1\n")
    option = option_in(message_of(nvt.Dataset(tmp_path / "x.csv").compute))
    assert str(values(nvt.Dataset(tmp_path / "x.csv", **option))["x"][-2]) == cell
