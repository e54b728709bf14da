"""How well each key's rows are ranked: AUC, NDCG and recall by key."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import host_backend
from nvtab.errors import ArgumentError, ColumnError, DataError
from nvtab.io.sizes import as_count
from nvtab.loader.core import loaded_dataset
from nvtab.schema import ColumnSchema, Schema, missing_column

_NO_KEY = -1


def ranking_metrics(
    data: Any, by: str, score: str, label: str, top_k: int = 10
) -> dict[str, float]:
    """Return the metrics that `train(metrics_by=)` gives, for scores that are in a column.

    Use it for a baseline, such as an item's popularity. The three columns must fit in memory.

    Args:
        data: A Dataset, or what one opens.
        by: The column whose values group the rows, such as the user.
        score: A column of numbers. The highest is ranked first.
        label: A column of 0 and 1.
        top_k: How many of a key's best-scored rows count for NDCG and recall.
    """
    dataset = loaded_dataset(data, None)
    by_key, schema = ByKey(by, as_count("top_k", top_k)), dataset.schema
    by_key.check(schema, "by", "the data")
    for argument, name in (("score", score), ("label", label)):
        column = _named(argument, name, schema, "the data")
        if column.is_list or dtypes.family(column.dtype) != "numbers":
            raise ColumnError(
                f"{argument} needs one number a row, but {name!r} is {column._type_name}."
            )
    rows = dataset._read_whole(list(dict.fromkeys([by, score, label])))[0].to_arrow()
    scores, labels = (_known_numbers(rows, name) for name in (score, label))
    if len(others := labels[(labels != 0) & (labels != 1)]):
        raise DataError(f"The labels must be 0 and 1, but {label!r} holds {others[0]}.")
    if not labels.any():
        raise DataError(
            f"{label!r} is 1 in none of the {len(rows):,} rows, so there is no ranking."
        )
    # Only the order counts, and places can be negated whatever type the scores have.
    places = np.unique(scores, return_inverse=True)[1]
    return by_key.scores(numbered(rows[by]), places, labels == 1)


def _named(argument: str, name: Any, schema: Schema, where: str) -> ColumnSchema:
    if not isinstance(name, str):
        raise ArgumentError(f"{argument} must name one column, but is {name!r}.")
    if name not in schema:
        raise missing_column(name, schema.column_names, where)
    return schema[name]


def _known_numbers(rows: pa.Table, name: str) -> np.ndarray:
    if nulls := rows[name].is_null(nan_is_null=True).to_numpy().sum():
        raise DataError(
            f"{name!r} is null in {nulls:,} of {len(rows):,} rows, which cannot be ranked. Fill "
            "them with FillMissing, or leave them out with Dropna."
        )
    return rows[name].to_numpy()


@dataclass(frozen=True)
class ByKey:
    """The column whose values group the validation rows, and how many of a group's rows count."""

    column: str
    top_k: int

    def check(
        self, schema: Schema, argument: str = "metrics_by", where: str = "the validation data"
    ) -> None:
        column = _named(argument, self.column, schema, where)
        if column.is_list or not dtypes.is_key(column.dtype):
            raise ColumnError(
                f"{argument} needs one number, text or time a row, but {column.name!r} is "
                f"{column._type_name}. Name a column such as the user's id."
            )

    def scores(self, keys: np.ndarray, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the means over keys, where any key counts. Several labels give their means.

        `keys` comes from `numbered`. The others are `[rows]` or `[rows, labels]`.
        """
        names = ("auc", f"ndcg_at_{self.top_k}", f"recall_at_{self.top_k}")
        has_key, means = keys != _NO_KEY, defaultdict(list)
        columns = (each.reshape(len(keys), -1)[has_key].T for each in (outputs, labels))
        for output, label in zip(*columns, strict=True):
            if label.any():
                found = _for_each_key(keys[has_key], output, label, self.top_k)
                for name, values in zip(names, found, strict=True):
                    if len(values):
                        # An exact sum, so that the order of the keys cannot show.
                        means[name].append(math.fsum(values) / len(values))
        return {f"{n}_by_{self.column}": float(np.mean(means[n])) for n in names if n in means}


def numbered(keys: pa.ChunkedArray) -> np.ndarray:
    """Return a number for each row's key. A null is no key."""
    backend = host_backend()
    column = backend.from_arrow(keys)
    numbers, valid = backend.key_index([column.dtype]).add([column]), backend.valid(column)
    return numbers if valid is None else np.where(valid, numbers, _NO_KEY)


def _for_each_key(
    keys: np.ndarray, outputs: np.ndarray, labels: np.ndarray, top_k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the AUC of each key with both classes, and NDCG and recall of each with a positive."""
    order = np.lexsort((-outputs, keys))
    keys, outputs, labels = keys[order], outputs[order], labels[order]
    # A tie is a key's rows of one score. It fills that key's places from `first` to before `stop`.
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]) | (outputs[1:] != outputs[:-1])])
    owners, sizes = keys[starts], np.diff(starts, append=len(keys))
    first = starts - np.searchsorted(keys, owners)
    stop = first + sizes
    positives_in_tie = np.add.reduceat(labels, starts, dtype=np.int64)
    # Over all orders of a tie, each of its places holds a positive this often.
    chance = positives_in_tie / sizes

    def total(of_each_tie: np.ndarray) -> np.ndarray:
        return np.bincount(owners, of_each_tie)[np.bincount(owners, positives_in_tie) > 0]

    positives, rows = total(positives_in_tie), total(sizes)
    pairs = positives * (rows - positives)
    # A positive's mean place counts the rows above it, and some of those are positives too.
    wrong_pairs = total(positives_in_tie * (first + stop - 1) / 2) - positives * (positives - 1) / 2
    auc = 1 - wrong_pairs[pairs > 0] / pairs[pairs > 0]

    top_k = min(top_k, int(stop.max()))
    first, stop = np.minimum(first, top_k), np.minimum(stop, top_k)
    gain_before = np.r_[0, np.cumsum(1 / np.log2(np.arange(top_k) + 2))]
    best_gain = gain_before[np.minimum(positives, top_k).astype(int)]
    ndcg = total(chance * (gain_before[stop] - gain_before[first])) / best_gain
    return auc, ndcg, total(chance * (stop - first)) / positives
