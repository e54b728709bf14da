import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.serving import Predictor
from tests.serving.scoring import assert_scores, click_graph, clicks, doubled, offline, trained

CONTS = ["price", "clicked_sum_50_by_user"]
DOUBLED = ["--functions", "doubled=tests.serving.scoring:doubled"]


def predicted(model, source, destination, *flags):
    assert main(["predict", str(model), str(source), str(destination), *flags]) == 0
    return pq.read_table(destination)


def in_files(rows, folder):
    nvt.Dataset(rows, npartitions=4).to_parquet(folder, output_files=4)
    return folder


def scores_in(table):
    return np.array(table["score"].to_pylist(), "float32")


def test_files_get_the_offline_scores_beside_their_raw_ids(ratings, tmp_path, little_memory):
    rows = ratings.rows.drop(columns="rating").assign(note="not in the fit")
    source = in_files(rows, tmp_path / "raw")
    table = predicted(ratings.folder, source, tmp_path / "out", "--keep", "userId,genres,note")
    assert_scores(scores_in(table), ratings.scores)
    kept = pa.Table.from_pandas(rows[["userId", "genres", "note"]])
    assert table.drop_columns("score").to_pydict() == kept.to_pydict()


def test_the_fitted_rows_are_not_scored_out_of_fold(ratings, tmp_path):
    table = predicted(ratings.folder, in_files(ratings.past, tmp_path / "raw"), tmp_path / "out")
    expected = offline(ratings.folder, ratings.workflow, ratings.past).sigmoid()
    assert_scores(scores_in(table), expected)


def test_a_model_from_a_factory_gives_a_list_for_its_classes(baskets, tmp_path):
    flags = ["--factory", "tests.serving.scoring:Baskets"]
    pq.write_table(baskets.rows, tmp_path / "raw.parquet")
    table = predicted(baskets.folder, tmp_path / "raw.parquet", tmp_path / "out", *flags)
    assert_scores(scores_in(table), baskets.scores)


@pytest.fixture(scope="module")
def filtered(tmp_path_factory):
    """A workflow that looks back, runs a function and then drops rows; and each row's score."""
    folder, log = tmp_path_factory.mktemp("filtered"), clicks()
    counts = ["clicked"] >> ops.Rolling("user", "t", [50], ["sum"]) >> ops.FillMissing()
    node = click_graph() + counts + (["t"] >> ops.LambdaOp(doubled))
    workflow = trained(folder, node >> ops.Filter("price > 0 and t > 80"), log, conts=CONTS)
    scores, is_kept = np.full(len(log), np.nan), (log["price"] > 0) & (log["t"] > 40)
    scores[is_kept] = offline(folder, workflow, log, conts=CONTS).sigmoid()
    return folder, scores


def test_rows_see_the_past_in_other_partitions_and_dropped_ones_get_null(filtered):
    predictor = Predictor.load(filtered[0], functions={"doubled": doubled})
    scored = predictor._scored(nvt.Dataset(clicks(), npartitions=5), ["t"])
    assert scored.npartitions == 5
    frame = scored.compute()
    assert frame["t"].tolist() == list(range(130))
    assert_scores(frame["score"].to_numpy(), filtered[1])


def test_csv_takes_the_source_options(filtered, tmp_path):
    for part, rows in enumerate([clicks()[:50], clicks()[50:]]):
        rows.to_csv(tmp_path / f"{part}.csv", sep="|", header=False, index=False)
    flags = ["--sep", "|", "--names", ",".join(clicks()), "--keep", "item", *DOUBLED]
    table = predicted(filtered[0], tmp_path / "*.csv", tmp_path / "out", *flags)
    assert table["item"].to_pylist() == clicks()["item"].tolist()
    assert table["score"].null_count == np.isnan(filtered[1]).sum()
    assert_scores(scores_in(table), filtered[1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--functions"),
        ([*DOUBLED, "--keep", "usr"], "Did you mean 'user'?"),
        ([*DOUBLED, "--keep", "score"], "'score' cannot be kept"),
        ([*DOUBLED, "--columns", "user,t,clicked,price"], "no column 'item'"),
        (["--factory", "models"], "module:name"),
        (["--factory", "tests.serving.scoring:Absent"], "cannot be imported"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(flags, message, filtered, tmp_path, capsys):
    clicks().to_parquet(source := tmp_path / "raw.parquet")
    assert main(["predict", str(filtered[0]), str(source), str(tmp_path / "out"), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_earlier_scores_outlast_a_run_that_fails_midway(tmp_path, capsys):
    table = pd.DataFrame({"user": [99, 99], "x": 1})
    node = click_graph() + "user" >> ops.JoinExternal(table, "user")
    trained(tmp_path / "model", node, clicks(), conts=["price"])
    earlier = predicted(tmp_path / "model", in_files(clicks(), tmp_path / "raw"), tmp_path / "out")
    rows = clicks()
    rows.loc[125, "user"] = 99
    paths = [tmp_path / "model", in_files(rows, tmp_path / "later"), tmp_path / "out"]
    for flags, message in (([], "--overwrite"), (["--overwrite"], "several rows of row 125")):
        assert main(["predict", *map(str, paths), *flags]) == 1
        assert message in capsys.readouterr().err
        assert pq.read_table(tmp_path / "out") == earlier
