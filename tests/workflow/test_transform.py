import pandas as pd
import pytest

import nvtab as nvt
from nvtab import Tags, ops
from nvtab.errors import (
    ArgumentError,
    ColumnError,
    NotFittedError,
    OutputExistsError,
    PathNotFoundError,
)
from tests.helpers import values

DATA = pd.DataFrame({"k": [1, 2, 3], "x": [1.0, 3.0, 5.0]}, index=list("pqr"))


def scaler():
    return nvt.Workflow(["x"] >> ops.Normalize())


@pytest.mark.parametrize(
    ("op", "index"),
    [
        (ops.Normalize(), list("pqr")),
        (ops.Dropna(), list("pqr")),
        (ops.JoinExternal(pd.DataFrame({"k": [3, 2, 1], "v": 0}), "k", "inner"), list("pqr")),
        (ops.JoinExternal(pd.DataFrame({"k": [1, 1, 3], "v": 0}), "k", "inner"), [0, 1, 2]),
        (ops.Filter(lambda frame: frame["k"] > 1), [0, 1]),
        (ops.Groupby("k"), [0, 1, 2]),
    ],
)
def test_callers_index_is_kept_only_if_the_rows_are_the_same(op, index):
    assert nvt.Workflow(["k", "x"] >> op).fit_transform(DATA).index.tolist() == index


def test_result_shares_no_memory_with_the_input():
    data = DATA.copy()
    out = nvt.Workflow(["k", "x"]).fit_transform(data)
    out.iloc[0] = -1
    pd.testing.assert_frame_equal(data, DATA)


def test_lazy_dataset_keeps_the_fit_that_made_it():
    workflow = scaler()
    lazy = workflow.fit_transform(nvt.Dataset(DATA))
    workflow.fit(DATA * 10)
    assert values(lazy) == {"x": [-1, 0, 1]}


def test_only_targets_may_be_absent():
    labels = ["x"] >> ops.LogOp() >> ops.AddTags(Tags.TARGET)
    workflow = nvt.Workflow(labels + "k").fit(DATA)
    assert list(workflow.transform(DATA[["k"]])) == ["k"]
    with pytest.raises(ColumnError, match="no column 'k'"):
        workflow.transform(nvt.Dataset(DATA[["x"]]))


def test_transform_before_fit_is_an_error_only_if_there_are_statistics():
    with pytest.raises(NotFittedError, match="Normalize on 'x'.*Call fit"):
        scaler().transform(nvt.Dataset(DATA))
    assert values(nvt.Workflow(["k"] >> ops.Clip(2)).transform(DATA)) == {"k": [2, 2, 3]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA[["k"]], "no column 'x'"),
        (DATA.assign(x="text"), "Normalize needs numbers, but 'x' is text"),
        (DATA.assign(x=[1, 2, float("inf")]), "Normalize on 'x'.*infinity"),
    ],
)
def test_failed_fit_keeps_the_earlier_one(data, message):
    workflow = scaler().fit(DATA)
    with pytest.raises(ColumnError, match=message):
        workflow.fit(data)
    assert values(workflow.transform(DATA)) == {"x": [-1, 0, 1]}


def test_fit_that_fails_in_its_second_pass_keeps_nothing_of_its_first():
    workflow = nvt.Workflow(["x"] >> ops.FillMedian() >> ops.Normalize()).fit(DATA)
    with pytest.raises(ColumnError, match="infinity"):
        workflow.fit(DATA.assign(x=[70, 80, float("inf")]))
    assert workflow.stats["medians"]["x"] == 3


def test_text_where_the_fit_had_numbers_names_the_file(tmp_path):
    DATA.assign(x="text").to_parquet(tmp_path / "day_3.parquet")
    with pytest.raises(ColumnError, match="'x' was numbers.*is text.*day_3.parquet"):
        scaler().fit(DATA).transform(nvt.Dataset(tmp_path / "day_3.parquet"))


def test_paths_are_reported(tmp_path):
    with pytest.raises(PathNotFoundError, match="nowhere"):
        scaler().fit(nvt.Dataset(tmp_path / "nowhere"))
    with pytest.raises(ArgumentError, match=r"Pass nvtab\.Dataset"):
        scaler().fit("train/")


def test_folder_that_holds_data_is_refused_before_the_fit(tmp_path):
    workflow = scaler()
    workflow.apply(DATA, output_path=tmp_path / "out")
    with pytest.raises(OutputExistsError, match="overwrite=True"):
        workflow.apply(DATA[:2], output_path=tmp_path / "out")
    assert workflow.stats["means"]["x"] == 3
    assert pd.read_parquet(tmp_path / "out")["x"].tolist() == [-1, 0, 1]


NAIVE = pd.DataFrame({"at": pd.to_datetime(["2024-01-01 05:00"])})
TOKYO = NAIVE.assign(at=NAIVE["at"].dt.tz_localize("Asia/Tokyo"))


@pytest.mark.parametrize(("first", "second"), [(NAIVE, TOKYO), (TOKYO, NAIVE)])
def test_times_with_and_without_a_zone_are_never_matched(first, second):
    with pytest.raises(ColumnError, match="'at'.*with a zone"):
        nvt.Workflow(["at"] >> ops.DateParts("hour")).fit(first).transform(second)
    for op in (ops.JoinExternal(first.assign(v=1), "at"), ops.Categorify(vocabs={"at": first})):
        with pytest.raises(ColumnError, match="'at'.*with a zone"):
            nvt.Workflow(["at"] >> op).fit(second)


def test_times_in_another_zone_are_read_in_the_fitted_one():
    workflow = nvt.Workflow(["at"] >> ops.DateParts("hour")).fit(TOKYO)
    utc = TOKYO.assign(at=TOKYO["at"].dt.tz_convert("UTC"))
    assert values(workflow.transform(utc)) == {"at_hour": [5]}
