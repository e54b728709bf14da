"""A model trained on MovieLens, raw rows to ask it about, and the scores that they get offline."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

import nvtab as nvt
from nvtab import ops
from nvtab.loader.torch import TorchAsyncItr
from nvtab.training import Hyperparameters, model_fn, train
from tests.helpers import movielens

FITTED_ROWS, ASKED_ROWS = 20_000, 400


@dataclass(frozen=True)
class Movies:
    """`folder` is the model's; `scores` has an entry for each of the `rows`, which lack a label."""

    folder: Path
    workflow: nvt.Workflow
    rows: pa.Table
    scores: np.ndarray


def trained(folder):
    ratings = _ratings()
    past = ratings[:FITTED_ROWS]
    ids = ["userId", "movieId", "title", "genres"] >> ops.Categorify()
    times = ["time"] >> ops.DateParts(["weekday", "hour"]) >> ops.Categorify()
    year = ["year"] >> ops.FillMedian() >> ops.Normalize()
    workflow = nvt.Workflow(ids + times + year + (["liked"] >> ops.AddTags(nvt.Tags.TARGET)))
    encoded = workflow.fit_transform(nvt.Dataset(past))
    settings = Hyperparameters(epochs=1, learning_rate=0.01)
    asked = _with_nulls(ratings[FITTED_ROWS:])
    offline = workflow.transform(nvt.Dataset(asked))
    train(encoded, offline, folder, settings, workflow=workflow, nproc=1)

    model = model_fn(folder)
    batches = TorchAsyncItr(offline, batch_size=128)
    with torch.no_grad():
        scores = torch.cat([model(cats, conts).sigmoid().ravel() for cats, conts, _ in batches])
    return Movies(Path(folder), workflow, asked.drop_columns("liked"), scores.numpy())


def _ratings():
    """Shuffled, and fitted only in part, so that many of the later movies are unseen."""
    raw = movielens().sample(FITTED_ROWS + ASKED_ROWS, random_state=0)
    frame = raw[["userId", "movieId", "title", "year"]].assign(
        genres=raw["genres"].str.split("|"),
        time=pd.to_datetime(raw["timestamp"], unit="s").dt.as_unit("us"),
        liked=(raw["rating"] > 3).astype("float32"),
    )
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def _with_nulls(table):
    """A twentieth of each feature is null, and the first rows have values that no fit has seen."""
    columns, random = table.to_pydict(), np.random.default_rng(0)
    for name in ("userId", "movieId", "title", "year", "genres", "time"):
        for row in random.choice(len(table), len(table) // 20, replace=False):
            columns[name][row] = None
    columns["userId"][:2] = [2**40, -1]
    columns["title"][:3] = ["Amélie à 東京", "", "None"]
    columns["genres"][:3] = [["Drama", "Polka"], [], None]
    return pa.table(columns, table.schema)


def tensors(rows):
    """An Arrow table as the inputs of the ONNX file and the servers. Text is an array of str."""
    found = {}
    for name in rows.column_names:
        column = rows[name].combine_chunks()
        if pa.types.is_list(column.type):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            found[f"{name}__values"] = _filled(column.flatten())
            found[f"{name}__offsets"] = np.concatenate([[0], np.cumsum(lengths)]).astype("int64")
        else:
            found[name] = _filled(column)
        if column.null_count and not pa.types.is_floating(column.type):
            found[f"{name}__null"] = column.is_null().to_numpy(zero_copy_only=False)
    return found


def _filled(values):
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us", values.type.tz)).cast(pa.int64())
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = values.fill_null("")
    elif not pa.types.is_floating(values.type):
        values = values.fill_null(pa.scalar(0).cast(values.type))
    return values.to_numpy(zero_copy_only=False)
