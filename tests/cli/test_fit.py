import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from tests.serving.scoring import doubled


def by_graph():
    return nvt.Workflow((["city"] >> ops.Categorify()) + (["age"] >> ops.Normalize()))


def by_lists():
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["age"])
    workflow.add_cat_preprocess(ops.Categorify())
    workflow.add_cont_preprocess(ops.Normalize())
    return workflow


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "age": [20, 30, 40]}).to_parquet("mon.parquet")
    pd.DataFrame({"city": ["Lima"], "age": [70]}).to_csv("tue.csv", index=False)
    by_graph().save("plan")
    return lambda line: (main(["fit", *line.split()]), capsys.readouterr().err)


def lima(folder):
    return nvt.Workflow.load(folder).transform_row({"city": "Lima", "age": 40})


@pytest.mark.parametrize("make", [by_graph, by_lists])
def test_a_saved_workflow_is_fitted_and_then_extended(fit, make):
    make().save("plan")
    assert fit("plan mon.parquet fitted") == (0, "")
    assert lima("fitted") == {"city": 2, "age": 1}
    assert nvt.Workflow.load("plan").output_schema is None
    assert fit("fitted tue.csv frozen --partial --freeze Normalize") == (0, "")
    assert lima("frozen") == {"city": 5, "age": 1}
    assert fit("fitted tue.csv fitted --partial") == (0, "")
    assert lima("fitted") == {"city": 5, "age": 0}


@pytest.mark.filterwarnings("default::nvtab.errors.NvtabWarning")
def test_one_command_serves_every_night_and_warns_of_a_repeat(fit):
    for day in ("mon.parquet", "tue.csv"):
        assert fit(f"plan {day} plan --partial --freeze Normalize") == (0, "")
    assert lima("plan") == {"city": 5, "age": 1}
    code, said = fit("plan tue.csv plan --partial")
    assert code == 0 and "warning: partial_fit was given data that it has already counted" in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fitted tue.csv fitted", "pass --overwrite"),
        ("plan tue.csv fitted --partial", "pass --overwrite"),
        ("fitted tue.csv fitted --freeze Normalize", "--freeze needs --partial"),
        ("fitted tue.csv fitted --partial --freeze Normalise", "ops are Categorify, Normalize"),
        ("fitted tue.csv mon.parquet --partial", "other than a saved workflow"),
    ],
)
def test_a_slip_does_not_cost_the_fit(fit, line, message):
    fit("plan mon.parquet fitted")
    code, said = fit(line)
    assert code == 1 and message in said
    assert lima("fitted") == {"city": 2, "age": 1}


@pytest.mark.parametrize("make", [by_graph, by_lists])
def test_a_misspelt_op_to_freeze_is_refused_on_the_first_night_too(fit, make):
    make().save("plan")
    code, said = fit("plan mon.parquet plan --partial --freeze Normalise")
    assert code == 1 and "no Normalise to freeze" in said
    assert nvt.Workflow.load("plan").output_schema is None
    assert fit("plan mon.parquet plan --partial --freeze Normalize") == (0, "")


def test_an_extended_fit_does_not_replace_another(fit):
    fit("plan mon.parquet fitted")
    fit("plan tue.csv other")
    code, said = fit("other mon.parquet fitted --partial")
    assert code == 1 and "pass --overwrite" in said
    assert lima("fitted") == {"city": 2, "age": 1}


def test_a_function_of_your_own_goes_through_the_loop(fit):
    label = ["age"] >> ops.LambdaOp(doubled) >> ops.AddTags(nvt.Tags.TARGET)
    nvt.Workflow((["city"] >> ops.Categorify()) + label).save("plan")
    assert "--functions" in fit("plan mon.parquet fitted")[1]
    for line in (
        "fit plan mon.parquet fitted",
        "transform fitted mon.parquet encoded",
        "train --train encoded --workflow fitted --model-dir model --epochs 1",
        "predict model tue.csv scored",
    ):
        assert main([*line.split(), "--functions", "tests.serving.scoring:doubled"]) == 0
    assert pd.read_parquet("encoded")["age"].tolist() == [40, 60, 80]


def test_overwrite_fits_anew(fit):
    fit("plan mon.parquet fitted")
    assert fit("fitted tue.csv fitted --overwrite")[0] == 0
    assert lima("fitted")["city"] == 3
