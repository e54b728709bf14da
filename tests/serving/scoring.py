"""Small trained models, and their scores as training sees them."""

import contextlib
import functools
import io

import numpy as np
import pandas as pd
import torch

import nvtab as nvt
from nvtab import ops
from nvtab.loader.torch import TorchAsyncItr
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
