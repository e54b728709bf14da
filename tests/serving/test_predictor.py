import gc
import json
import shutil
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import nvtab as nvt
from nvtab import errors, ops
from nvtab.backend import Batch
from nvtab.export import runtime
from nvtab.graph import Op
from nvtab.serving import Predictor, scorer
from nvtab.serving.predictor import open_saved
from nvtab.training import model_fn
from tests.helpers import FIXTURES
from tests.serving.scoring import (
    TARGET,
    Baskets,
    Linear,
    as_records,
    assert_any_rows_get_their_scores,
    assert_scores,
    click_features,
    click_graph,
    clicks,
    doubled,
    offline,
    trained,
)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A folder with a model of `item` and `price`, and the scores of `clicks()`."""
    folder = tmp_path_factory.mktemp("plain")
    workflow = trained(folder, click_graph(), clicks())
    return folder, offline(folder, workflow, clicks()).sigmoid().numpy()


def behind(node, plain, tmp_path, **options):
    """The plain model behind another workflow that gives the same ids."""
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    nvt.Workflow(node).fit(clicks()).save(tmp_path / "workflow")
    return Predictor.load(tmp_path, **options)


def as_an_older_folder(folder):
    description = json.loads((folder / "model.json").read_text())
    del description["loss"], description["binary_labels"]
    (folder / "model.json").write_text(json.dumps(description))


def test_each_form_of_rows_gets_the_offline_scores(ratings):
    predictor, rows = Predictor.load(ratings.folder), ratings.rows.drop(columns="rating")
    table = pa.Table.from_pandas(rows)
    for data in (ratings.rows, rows, table, table.to_pylist(), table.to_pydict()):
        assert_scores(predictor.predict(data), ratings.scores)
    for row in range(8):
        assert_scores(predictor.predict(as_records(rows[row : row + 1])), ratings.scores[[row]])
    for nothing in ([], rows[:0], table[:0]):
        assert_scores(predictor.predict(nothing), ratings.scores[:0])
    assert predictor.workflow.output_schema == ratings.workflow.output_schema


def test_nulls_lists_and_vectors_reach_a_model_as_the_loader_gives_them(baskets, monkeypatch):
    monkeypatch.setattr(scorer, "_MOST_ROWS", 13)  # which leaves a last call of one row
    predictor = Predictor.load(baskets.folder, Baskets)
    for data in (baskets.rows, baskets.rows.to_pylist()):
        assert_scores(predictor.predict(data), baskets.scores)
    assert predictor.predict([]).shape == (0, 6)


def test_the_fitted_rows_get_the_full_totals_like_any_others(ratings):
    expected = offline(ratings.folder, ratings.workflow, ratings.past).sigmoid()
    assert_scores(Predictor.load(ratings.folder).predict(ratings.past), expected)


def test_threads_get_the_scores_of_their_own_rows(ratings):
    predictor, records = Predictor.load(ratings.folder), as_records(ratings.rows)
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(predictor.predict, (records[i : i + 5] for i in range(0, 300, 5)))
    assert_scores(np.concatenate(list(found)), ratings.scores)


def test_one_value_goes_with_many_but_a_bare_record_is_refused(plain):
    predictor, rows = Predictor.load(plain[0]), clicks()
    same = (rows["item"] == 7).to_numpy()
    assert_scores(predictor.predict({"item": 7, "price": rows["price"][same]}), plain[1][same])
    with pytest.raises(errors.ArgumentError, match=r"predict\(\[record\]\)"):
        predictor.predict({"item": 7, "price": 1.0})
    with pytest.raises(errors.ArgumentError, match="nvtab predict"):
        predictor.predict(nvt.Dataset(rows))
    with pytest.raises(errors.ColumnError, match="no column 'price'"):
        predictor.predict(rows[["item"]])


@pytest.mark.parametrize(
    ("labels", "activated", "shape"),
    [
        (["price"] >> ops.Rename(name="y"), lambda x: x, (130,)),
        (["clicked"] + (["t"] >> ops.Formula("t % 2 == 0", "even")), torch.sigmoid, (130, 2)),
        (["t"] >> ops.Formula("t % 3", "y") >> ops.Categorify(), lambda x: x.softmax(1), (130, 6)),
    ],
    ids=["regression", "two labels", "classes"],
)
def test_the_scores_suit_the_labels(labels, activated, shape, tmp_path):
    workflow = trained(tmp_path, click_features() + (labels >> TARGET), clicks())
    scores = Predictor.load(tmp_path).predict(clicks(seed=1))
    assert scores.shape == shape
    assert_scores(scores, activated(offline(tmp_path, workflow, clicks(seed=1))))
    as_an_older_folder(tmp_path)
    assert_scores(Predictor.load(tmp_path).predict(clicks(seed=1)), scores)


def test_two_class_scores_give_the_probability_of_class_1(tmp_path):
    factory = partial(Linear, 2)
    workflow = trained(tmp_path, click_graph(), clicks(), factory=factory)
    expected = offline(tmp_path, workflow, clicks(), factory).softmax(1)[:, 1]
    predictor = Predictor.load(tmp_path, factory)
    assert_scores(predictor.predict(clicks()), expected)
    assert_scores(predictor.predict(clicks()[:1]), expected[:1])
    with pytest.raises(errors.ArgumentError, match="factory="):
        Predictor.load(tmp_path)
    with pytest.raises(errors.DataError, match="Pass the factory that train was given"):
        Predictor.load(tmp_path, Linear)
    as_an_older_folder(tmp_path)
    with pytest.warns(errors.NvtabWarning, match="whether your factory's model gives logits"):
        Predictor.load(tmp_path, factory)


def focal(output, labels):
    return ((output.sigmoid() - labels) ** 4).mean()


@pytest.mark.parametrize(
    ("label", "loss", "is_sigmoid"),
    [
        ("clicked", None, True),
        ("clicked * 0.9", torch.nn.BCEWithLogitsLoss(), True),
        ("clicked", torch.nn.functional.mse_loss, False),
        ("price", focal, False),
    ],
)
def test_the_loss_decides_the_activation_with_no_validation(label, loss, is_sigmoid, tmp_path):
    node = click_features() + (["clicked", "price"] >> ops.Formula(label, "y") >> TARGET)
    workflow = trained(tmp_path, node, clicks(), validate=False, loss=loss)
    output = offline(tmp_path, workflow, clicks())
    expected = output.sigmoid() if is_sigmoid else output
    assert_scores(Predictor.load(tmp_path).predict(clicks()), expected)


def test_a_guess_at_the_activation_gets_a_warning(tmp_path):
    workflow = trained(tmp_path, click_graph(), clicks(), validate=False, loss=focal)
    output = offline(tmp_path, workflow, clicks())
    with pytest.warns(errors.NvtabWarning, match="your loss 'focal'.* own output"):
        assert_scores(Predictor.load(tmp_path).predict(clicks()), output)
    as_an_older_folder(tmp_path)
    with pytest.warns(errors.NvtabWarning, match="not validated.* own output"):
        assert_scores(Predictor.load(tmp_path).predict(clicks()), output)
    predictor = Predictor.load(tmp_path, activation="sigmoid")
    assert_scores(predictor.predict(clicks()), output.sigmoid())


@pytest.mark.parametrize("activation", ["relu", "softmax"])
def test_an_activation_that_cannot_be_meant_is_refused(activation, plain):
    with pytest.raises(errors.ArgumentError, match="'sigmoid'"):
        Predictor.load(plain[0], activation=activation)


def test_a_folder_of_format_1_scores_once_it_has_a_workflow(tmp_path):
    shutil.copytree(FIXTURES / "model_v1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(errors.PathNotFoundError, match="no workflow beside it"):
        Predictor.load(tmp_path)
    workflow = nvt.Workflow(cont_names=["price"], label_name=["clicked"])
    workflow.fit(clicks()).save(tmp_path / "workflow")
    prices = torch.tensor(clicks()[["price"]].to_numpy("float32"))
    expected = model_fn(tmp_path)(None, prices).sigmoid().detach()
    assert_scores(Predictor.load(tmp_path).predict(as_records(clicks())), expected)


def is_cheap(frame):
    return frame["price"] < 0


@pytest.mark.parametrize(
    ("op", "kept"),
    [
        (ops.Filter("price < 0"), is_cheap),
        (ops.Filter(is_cheap), is_cheap),
        (ops.Dropna(), lambda frame: frame["price"].notna()),
        (
            ops.JoinExternal(pd.DataFrame({"item": [3, 5, 6], "x": 1}), "item", how="inner"),
            lambda frame: frame["id"].isin([3, 5, 6]),
        ),
    ],
    ids=["text", "function", "Dropna", "inner join"],
)
def test_a_dropped_row_gets_nan_and_the_others_keep_their_places(op, kept, plain, tmp_path):
    predictor = behind(click_graph() >> op, plain, tmp_path, functions={"is_cheap": is_cheap})
    rows = clicks().assign(clicked=None)  # as it is before the clicks are known
    rows.loc[::9, "price"] = None
    ids = nvt.Workflow(click_features()).fit_transform(rows)["item"]
    is_scored = kept(rows.assign(id=ids)) & rows["price"].notna()
    assert 5 < is_scored.sum() < 125
    for data in (rows, as_records(rows), dict(rows.items())):
        assert_scores(predictor.predict(data), np.where(is_scored, plain[1], np.nan))
    assert_scores(predictor.predict(rows[:1]), [np.nan])
    assert_scores(predictor.predict([]), [])


def test_no_negatives_are_added_though_the_rows_have_labels(plain, tmp_path):
    node = click_graph() + "user" >> ops.NegativeSample("item", "clicked", 2, by="user")
    predictor = behind(node, plain, tmp_path)
    for data in (clicks(), as_records(clicks())):
        assert_scores(predictor.predict(data), plain[1])


def test_a_repeated_row_is_refused_even_if_the_count_comes_out_even(plain, tmp_path):
    table = pd.DataFrame({"user": [1, 2, 2], "x": 1})
    node = click_graph() + "user" >> ops.JoinExternal(table, "user", how="inner")
    predictor, rows = behind(node, plain, tmp_path), clicks()[:3]
    assert_scores(predictor.predict(rows.assign(user=1)), plain[1][:3])
    with pytest.raises(errors.DataError, match="JoinExternal made several rows of row 2"):
        predictor.predict(rows.assign(user=[1, 9, 2]))


def test_exploded_lists_score_only_with_one_value_each(tmp_path):
    rows = clicks().assign(item=[[item] for item in clicks()["item"]])
    workflow = trained(tmp_path, click_graph() >> ops.Explode(), rows)
    predictor = Predictor.load(tmp_path)
    assert_scores(predictor.predict(rows), offline(tmp_path, workflow, rows).sigmoid())
    with pytest.raises(errors.DataError, match="Explode made several rows of row 1"):
        predictor.predict([{"item": [], "price": 1}, {"item": [7, 14], "price": 1}])


@dataclass(frozen=True)
class Rebuilt(Op):
    scope, changes_rows = "all", True

    def output_schema(self, step):
        return step.inputs

    def apply(self, step, batch):
        rows = batch.take(np.arange(batch.num_rows)[::-1])
        return Batch(rows.columns, rows.num_rows, rows.backend)


def test_rows_that_cannot_be_followed_are_refused(plain, tmp_path):
    predictor = behind(click_graph() >> Rebuilt(), plain, tmp_path, functions={"Rebuilt": Rebuilt})
    with pytest.raises(errors.DataError, match="Rebuilt does not tell which rows it kept"):
        predictor.predict(clicks())
    grouped = click_graph() >> ops.Groupby("item", aggs={"price": "mean"})
    with pytest.raises(errors.GraphError, match=r"Groupby .* makes its own rows"):
        behind(
            grouped["item"] + (grouped["price_mean"] >> ops.Rename(name="price")), plain, tmp_path
        )


def test_a_state_gives_the_scores_that_the_whole_log_gives(tmp_path):
    counts = ["clicked"] >> ops.Rolling("user", "t", [50], ["sum"]) >> ops.FillMissing()
    unused = ["price"] >> ops.Rolling("item", "t", [9], ["max"])
    roles = {"cats": ["item"], "conts": ["price", "clicked_sum_50_by_user"]}
    log = clicks()
    workflow = trained(tmp_path, click_graph() + counts + unused, log, **roles)
    expected = offline(tmp_path, workflow, log, **roles).sigmoid()
    predictor = Predictor.load(tmp_path)
    assert_scores(predictor.predict(log), expected)
    state = predictor.workflow.state(log[:120])
    for row, record in enumerate(as_records(log[120:]), 120):
        request = {name: value for name, value in record.items() if name != "clicked"}
        for data in ([request], pd.DataFrame([request])):
            assert_scores(predictor.predict(data, state), expected[[row]])
        state.update(record)
    with pytest.raises(errors.GraphError, match="Pass state="):
        predictor.predict(as_records(log))


def test_a_workflow_gets_its_functions_back(plain, tmp_path):
    node = (["item"] >> ops.Categorify()) + (["price"] >> ops.LambdaOp(doubled))
    predictor = behind(node, plain, tmp_path, functions={"doubled": doubled})
    assert_scores(predictor.predict(clicks().eval("price = price / 2")), plain[1])
    with pytest.raises(errors.SavedWorkflowError, match="functions="):
        Predictor.load(tmp_path)


@pytest.mark.parametrize("grown", ["userId", "genres"])
def test_a_vocabulary_that_outgrew_the_model_is_refused_on_loading(grown, ratings, tmp_path):
    shutil.copytree(ratings.folder, tmp_path, dirs_exist_ok=True)
    more = ratings.past[:1].assign(**{grown: {"userId": -1, "genres": [["Polka"]]}[grown]})
    nvt.Workflow.load(tmp_path / "workflow").partial_fit(more).save(tmp_path / "workflow")
    with pytest.raises(errors.DataError, match=rf"rows for, in '{grown}' \(\d+\)\. .*init_from"):
        Predictor.load(tmp_path)


def test_another_workflow_is_refused_on_loading(plain, tmp_path):
    with pytest.raises(errors.ColumnError, match="takes 'price', which its workflow does not give"):
        behind(["item"] >> ops.Categorify(), plain, tmp_path)


def test_an_archive_opens_from_a_url_and_leaves_no_files(plain, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    url = f"memory://{tmp_path.name}/model.tar.gz"
    with fsspec.open(url, "wb") as file, tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.add(plain[0], ".")
        archive.add(plain[0] / "model.json", "workflow/../../stray.json")
    predictor = open_saved(url)
    assert_scores(predictor.predict(clicks()), plain[1])
    del predictor
    gc.collect()
    assert not list(scratch.iterdir()) and not list(tmp_path.rglob("stray.json"))


def test_a_workflow_is_told_from_a_model_and_from_neither(plain, tmp_path):
    assert isinstance(open_saved(plain[0]), Predictor)
    assert isinstance(open_saved(plain[0] / "workflow"), nvt.Workflow)
    with pytest.raises(errors.PathNotFoundError, match="neither"):
        open_saved(tmp_path)
    with pytest.raises(errors.DataError, match="neither a model folder nor a whole archive"):
        open_saved(plain[0] / "metrics.json")


def test_a_new_fit_of_the_same_size_does_not_pass_for_the_models_own(tmp_path):
    workflow = trained(tmp_path, click_graph(), clicks())
    size = workflow.output_schema["item"].properties["cardinality"]
    workflow.fit(clicks(seed=1)).save(tmp_path / "workflow")
    assert workflow.output_schema["item"].properties["cardinality"] == size
    with pytest.raises(errors.DataError, match="ids of 'item' mean other values"):
        Predictor.load(tmp_path)


def test_ordinary_slips_are_named(ratings, tmp_path):
    with pytest.raises(errors.ColumnError, match=r"no column 'year'.*the model's score"):
        Predictor.load(ratings.folder).predict(ratings.rows.drop(columns="year"))
    folder = ratings.folder
    within_a_folder = shutil.make_archive(tmp_path / "m", "gztar", folder.parent, folder.name)
    with pytest.raises(errors.PathNotFoundError, match="at the archive's top"):
        Predictor.load(within_a_folder)


def test_a_predictor_writes_an_onnx_file_with_its_scores(ratings, tmp_path):
    Predictor.load(ratings.folder).to_onnx(tmp_path / "model.onnx")
    session = runtime.open_session(str(tmp_path / "model.onnx"))
    assert_any_rows_get_their_scores(session, pa.Table.from_pandas(ratings.rows), ratings.scores)
