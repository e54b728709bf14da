import json
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn import metrics as sk

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.errors import ArgumentError, ColumnError, DataError
from nvtab.loader.torch import TorchAsyncItr
from nvtab.training import Hyperparameters, model_fn, ranking_metrics, train
from nvtab.training.hyperparameters import job_settings
from nvtab.training.ranking import ByKey, numbered
from tests.framework_utils.histories import IDS, LABEL, PAST, encoded
from tests.training.models import raw_clicks

ROLES = {"cats": [], "conts": "price", "labels": "clicked"}


def expected(keys, scores, labels, k, name="key"):
    """A loop over keys. Recall is averaged over every choice from the tie at place k."""
    found = {"auc": [], f"ndcg_at_{k}": [], f"recall_at_{k}": []}
    aucs, ndcgs, recalls = found.values()
    for _, rows in pd.DataFrame({"k": keys, "s": scores, "y": labels}).groupby("k"):
        s, y = rows["s"].to_numpy(float), rows["y"].to_numpy(int)
        if 0 < y.sum() < len(y):
            aucs.append(sk.roc_auc_score(y, s))
        if y.any():
            ndcgs.append(sk.ndcg_score([y], [s], k=k) if len(y) > 1 else 1)
            edge = np.sort(s)[::-1][:k][-1]
            room = min(k, len(y)) - int((s > edge).sum())
            tied = np.mean([sum(chosen) for chosen in combinations(y[s == edge], room)])
            recalls.append((y[s > edge].sum() + tied) / y.sum())
    return {f"{what}_by_{name}": np.mean(values) for what, values in found.items() if values}


def scored(keys, scores, labels, k):
    numbers = numbered(pa.chunked_array([pa.array(keys)]))
    return ByKey("key", k).scores(numbers, np.array(scores, "float32"), np.array(labels, bool))


def by_key(metrics):
    return {name: value for name, value in metrics.items() if "_by_" in name}


@pytest.mark.parametrize("k", [1, 3, 10**12])
def test_tied_scores_match_a_loop_in_any_order_of_rows(k):
    random = np.random.default_rng(0)
    rows = np.stack([random.integers(0, n, 150) for n in (40, 4, 2)])
    found = scored(*rows, k)
    assert found == pytest.approx(expected(*rows, k), rel=1e-12)
    assert found == scored(*random.permutation(rows, axis=1), k)


@pytest.mark.parametrize(("dtype", "least"), [("uint64", 2**63), ("uint8", 0), ("float32", -2)])
def test_a_column_of_scores_is_ranked_like_a_models_across_partitions(dtype, least):
    random = np.random.default_rng(1)
    keys, scores, labels = (random.integers(0, n, 150) for n in (40, 4, 2))
    stored = scores.astype(dtype) + np.array(least, dtype)
    data = nvt.Dataset(pa.table({"key": keys, "s": stored, "y": labels == 1}), npartitions=4)
    found = ranking_metrics(data, "key", "s", "y", top_k=3)
    assert found == pytest.approx(expected(keys, scores, labels, 3), rel=1e-12)


@pytest.mark.parametrize("rows", [0, 2])
def test_rows_with_no_positive_cannot_be_ranked(rows):
    data = pd.DataFrame({"k": [1, 1], "s": [1, 2], "y": [0, 0]})[:rows]
    with pytest.raises(DataError, match=f"'y' is 1 in none of the {rows} rows"):
        ranking_metrics(data, "k", "s", "y")


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        (("user", "gaps", "y"), DataError, "'gaps' is null in 1 of 2 rows"),
        (("user", "y", "gaps"), DataError, "'gaps' is null in 1 of 2 rows"),
        (("user", "y", "stars"), DataError, "must be 0 and 1, but 'stars' holds 5"),
        (("stars", "user", "y"), ColumnError, "score needs one number a row, but 'user' is"),
        (("user", "star", "y"), ColumnError, "Did you mean 'stars'"),
        ((["user"], "stars", "y"), ArgumentError, "by must name one column"),
    ],
)
def test_a_column_that_cannot_be_ranked_is_named(names, error, message):
    data = pd.DataFrame({"user": ["a", "a"], "stars": [1, 5], "gaps": [1, np.nan], "y": [0, 1]})
    with pytest.raises(error, match=message):
        ranking_metrics(data, *names)


def test_a_metric_that_no_key_qualifies_for_is_left_out():
    assert scored([1, 1, 2], [0, 1, 2], [1, 1, 0], 1) == {
        "ndcg_at_1_by_key": 1,
        "recall_at_1_by_key": 0.5,
    }
    assert scored([1, 1], [0, 1], [0, 0], 1) == scored([None, None], [0, 1], [0, 1], 1) == {}


@pytest.mark.parametrize(
    "keys",
    [
        ["a", "a", "b", "b", None, None],
        [2**62, 2**62, 2**62 + 1, 2**62 + 1, None, None],
        [0.5, 0.5, 1.5, 1.5, np.nan, np.nan],
        pd.to_datetime([0, 0, 1, 1, None, None]),
    ],
    ids=["text", "large integers", "floats", "times"],
)
def test_keys_of_any_type_are_told_apart_and_a_null_is_no_key(keys):
    assert scored(keys, range(6), [0, 1, 0, 1, 1, 0], 1)["auc_by_key"] == 1


def test_several_labels_give_their_means():
    found = scored([1, 1], [[0, 0], [1, 1]], [[0, 1], [1, 0]], 1)
    assert list(found.values()) == [0.5, 0.5, 0.5]


def test_a_finished_run_is_scored_alike_on_one_rank_and_two(tmp_path):
    """The key is text that the model does not see, and the model has a shared table."""
    visitors = ["user"] >> ops.Cast("str") >> ops.Rename(name="visitor")
    encoded(IDS + PAST + LABEL + visitors).to_parquet(tmp_path / "data", output_files=3)
    data, folder = nvt.Dataset(tmp_path / "data"), tmp_path / "m"
    settings = Hyperparameters(batch_size=8, test_batch_size=7)
    two = train(data, data, folder, settings, metrics_by="visitor", top_k=3, nproc=2)
    assert by_key(two).keys() == by_key(two["history"][0]).keys()

    cats, conts, labels = next(iter(TorchAsyncItr(data, batch_size=60)))
    rows = data.compute()["visitor"], model_fn(folder)(cats, conts).detach(), labels
    assert by_key(two) == pytest.approx(expected(*rows, 3, "visitor"))
    weights = torch.load(folder / "model.pth")
    assert torch.equal(
        *(weights[f"{kind}_hot.embedding_layers.0.weight"] for kind in ("single", "multi"))
    )

    one = train(data, data, folder, settings, metrics_by="visitor", top_k=2)
    assert by_key(one) == pytest.approx(expected(*rows, 2, "visitor"))
    assert one["auc_by_visitor"] == two["auc_by_visitor"]


def test_the_command_prints_and_saves_metrics_by_a_feature(clicks, tmp_path, capsys):
    paths = f"--train {clicks[0]} --valid {clicks[1]} --model-dir {tmp_path}/m"
    assert main(f"train {paths} --epochs 1 --metrics-by item --top-k 5".split()) == 0
    cats, conts, labels = next(iter(TorchAsyncItr(clicks[1], batch_size=333)))
    wanted = expected(cats[:, 0], model_fn(tmp_path / "m")(cats, conts).detach(), labels, 5, "item")
    assert by_key(json.loads((tmp_path / "m/metrics.json").read_text())) == pytest.approx(wanted)
    assert f"ndcg_at_5_by_item {wanted['ndcg_at_5_by_item']:.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(("written", "name"), [('"user"', "user"), ("user", "user"), ("7", "7")])
def test_a_job_names_the_key_among_its_hyperparameters(written, name):
    found = job_settings({"epochs": "3", "metrics-by": written, "top_k": "5"})
    assert found == (Hyperparameters(epochs=3), {"metrics_by": name, "top_k": 5})


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"metrics_by": "iten"}, ColumnError, "'iten' in the validation data. Did you mean 'item'"),
        ({"metrics_by": "tags"}, ColumnError, "one number, text or time a row, but 'tags' is list"),
        ({"metrics_by": ["item"]}, ArgumentError, "must name one column"),
        ({"valid_data": None}, ArgumentError, "needs validation data"),
        ({"top_k": 0}, ArgumentError, "top_k must be a whole number from 1"),
        ({"labels": "item"}, ColumnError, "labels of 0 and 1"),
        ({"valid_data": raw_clicks(9, 0).assign(clicked=2)}, ColumnError, "labels of 0 and 1"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(tmp_path, given, error, message):
    data = raw_clicks(9, 0).assign(tags=[[1]] * 9)
    arguments = {"valid_data": data, "metrics_by": "item", **ROLES, **given}
    with pytest.raises(error, match=message):
        train(data, model_dir=tmp_path / "m", **arguments)
    assert not (tmp_path / "m").exists()
