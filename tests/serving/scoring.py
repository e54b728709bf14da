"""Small trained models, and their scores as training sees them."""

import contextlib
import functools
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.export import runtime
from nvtab.framework_utils.torch.layers import ConcatenatedEmbeddings, MultiHotEmbeddings
from nvtab.loader.torch import TorchAsyncItr
from nvtab.ops.embedding_sizes import TableShape
from nvtab.training import Hyperparameters, artifacts, model_fn, train
from tests.helpers import movielens

TARGET = ops.AddTags(nvt.Tags.TARGET)


def trained(folder, node, data, validate=True, **options):
    """Fit the node, train for one epoch, and return the workflow."""
    workflow = node if isinstance(node, nvt.Workflow) else nvt.Workflow(node)
    encoded = workflow.fit_transform(nvt.Dataset(data))
    settings = Hyperparameters(batch_size=64, optimizer="adam", learning_rate=0.01)
    plot, artifacts._plot = artifacts._plot, lambda epochs: b""  # which takes longer than training
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            valid = encoded if validate else None
            train(encoded, valid, folder, settings, workflow=workflow, nproc=1, **options)
    finally:
        artifacts._plot = plot
    return workflow


def offline(folder, workflow, data, factory=None, **roles):
    """The model's own output on the loader's batches."""
    model, encoded = (
        model_fn(folder, factory),
        workflow.transform(nvt.Dataset(data), out_of_fold=False),
    )
    with torch.no_grad():
        batches = TorchAsyncItr(encoded, batch_size=97, **roles)
        return torch.cat([model(cats, conts) for cats, conts, _ in batches])


def assert_scores(ours, expected):
    expected = np.asarray(expected)
    assert (ours.dtype, ours.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=2e-6)


def exported(folder, path, *flags):
    assert main(["export", str(folder), *flags, str(path)]) == 0
    return runtime.open_session(str(path))


def assert_any_rows_get_their_scores(session, rows, scores):
    (output,) = session.get_outputs()
    assert (output.name, output.shape) == ("score", ["rows", *scores.shape[1:]])
    dtype = pa.list_(pa.float32(), scores.shape[1]) if scores.ndim > 1 else pa.float32()
    schema = nvt.Schema([nvt.ColumnSchema("score", dtype)])
    for part in (slice(None), slice(0, 0), slice(3, 5), *(slice(i, i + 1) for i in range(10))):
        found = runtime.run(session, rows[part], schema)["score"].to_pylist()
        assert_scores(np.array(found, "float32").reshape(-1, *scores.shape[1:]), scores[part])


def as_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@functools.cache
def ratings():
    """Real ratings to train on; and others, with unseen ids, nulls, and empty and null lists."""
    rows = movielens().sample(1200, random_state=0).reset_index(drop=True)
    rows["genres"] = [genres.split("|") for genres in rows["genres"]]
    rows = rows[["userId", "movieId", "genres", "year", "timestamp", "rating"]]
    later = rows[900:].reset_index(drop=True).astype({"userId": "Int64"})
    later.loc[::7, "userId"], later.loc[::11, "year"] = None, None
    odd = {3: [], 4: None, 5: ["Unheard of", "Drama"], 6: ["Drama", None], len(later) - 1: []}
    later["genres"] = [odd.get(row, genres) for row, genres in enumerate(later["genres"])]
    return rows[:900], later


def ratings_graph():
    ids = ["userId", "movieId", "genres"] >> ops.Categorify()
    numbers = ["year", "timestamp"] >> ops.FillMedian() >> ops.Normalize()
    liked = ["rating"] >> ops.Formula("rating >= 4", "liked") >> TARGET
    return ids + numbers + (["movieId"] >> ops.TargetEncoding("rating")) + liked


def clicks(rows=130, seed=0):
    random = np.random.default_rng(seed)
    price = random.normal(size=rows)
    return pd.DataFrame(
        {
            "user": random.integers(0, 30, rows),
            "item": random.integers(0, 20, rows) * 7,
            "t": np.arange(rows),
            "price": price,
            "clicked": (price + random.normal(size=rows) > 0).astype("int8"),
        }
    )


def click_features():
    prices = ["price"] >> ops.AddTags(nvt.Tags.CONTINUOUS)
    return (["item"] >> ops.Categorify()) + prices


def click_graph():
    return click_features() + (["clicked"] >> TARGET)


def doubled(column):
    return column * 2


class Linear(torch.nn.Module):
    """A model for `click_features`. It squeezes, so one row loses its axis."""

    def __init__(self, outputs=1):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(23, 2), torch.nn.Linear(3, outputs)

    def forward(self, cats, conts):
        return self.head(torch.cat([self.table(cats[:, 0]), conts[:, :1]], 1)).squeeze()


def baskets(rows=40, seed=0):
    """Every form of column that the loader has, with nulls wherever it takes them."""
    random = np.random.default_rng(seed)
    lists = [random.integers(0, 9 + seed, row % 5).tolist() for row in range(rows)]
    return pa.table(
        {
            "item": random.integers(0, 9 + seed, rows),
            "seen": [None if row == 7 else each for row, each in enumerate(lists)],
            "last": lists[::-1],
            "pair": pa.array(
                [None if row == 3 else [row % 4, 1] for row in range(rows)], pa.list_(pa.int32(), 2)
            ),
            "count": pa.array([None if row % 6 == 0 else 2**25 + row for row in range(rows)]),
            "is_new": random.random(rows) < 0.5,
            "vector": pa.array(
                [None if row == 5 else [row, None if row == 8 else 1] for row in range(rows)],
                pa.list_(pa.int16(), 2),
            ),
            "paid": [[None if v == 2 else v / 2 for v in each] for each in lists],
            "kind": random.choice(["a", "b", "c"], rows),
        }
    )


def basket_graph():
    ids = [["item", "seen"]] >> ops.Categorify()
    last = ["last"] >> ops.Categorify() >> ops.ListSlice(3, pad=True)
    pair = ["pair"] >> ops.AddTags(nvt.Tags.CATEGORICAL)
    numbers = ["vector", "paid", "is_new", "count"] >> ops.AddTags(nvt.Tags.CONTINUOUS)
    return ids + last + pair + numbers + (["kind"] >> ops.Categorify() >> TARGET)


class Baskets(torch.nn.Module):
    """Class scores in which every input of `basket_graph` counts, and so does each NaN."""

    def __init__(self):
        super().__init__()
        shared = TableShape.of((12, 2), "item")
        self.single = ConcatenatedEmbeddings({"item": shared})
        shapes = {"seen": shared, "last": (12, 2), "pair": TableShape.of((4, 2), None, None)}
        self.bags = torch.nn.ModuleList(
            MultiHotEmbeddings(shapes, mode=mode, share_with=self.single)
            for mode in ("sum", "mean", "max")
        )
        self.head = torch.nn.Linear(2 + 18 + 4 + 1, 6)
        for weight in self.parameters():
            torch.nn.init.normal_(weight, std=0.4)

    def forward(self, cats, conts):
        (ids, lists), (numbers, ragged) = cats, conts
        values, offsets = ragged["paid"]
        totals = torch.cat([values.new_zeros(1), values.nan_to_num(-3).cumsum(0)])
        paid = (totals[offsets[1:]] - totals[offsets[:-1]]).unsqueeze(1)
        parts = [self.single(ids), *(bag(lists) for bag in self.bags)]
        return self.head(torch.cat([*parts, numbers.nan_to_num(-1).fmod(7) / 7, paid / 4], 1))
