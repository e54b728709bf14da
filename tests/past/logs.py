"""Seeded logs of events, and their features worked out by a plain loop."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from nvtab import ops

AGGS = ["count", "sum", "mean", "std", "min", "max", "last"]


def log(seed, rows=120, *, span=None, hot=None, in_order=False):
    """Ties, nulls, and perhaps one key with most of the rows."""
    rng = np.random.default_rng(seed)
    span = span or int(rng.choice([3, 40, 400]))
    hot = rng.choice([0, 0.7]) if hot is None else hot
    times = rng.integers(-span // 2, span // 2 + 1, rows)

    def gaps(cells, share=0.05):
        return pa.array(cells, mask=rng.random(rows) < share)

    return pa.table(
        {
            "user": gaps(np.where(rng.random(rows) < hot, 0, rng.integers(0, 6, rows))),
            "shop": gaps(rng.choice(["a", "b"], rows, p=[0.8, 0.2])),
            "t": gaps(np.sort(times) if in_order else times),
            "click": gaps(rng.integers(0, 2, rows).astype("int8"), 0.2),
            "cents": gaps(rng.integers(-(2**55), 2**55, rows), 0.2),
            "price": gaps(rng.normal(1e6, 1, rows), 0.2),
            "item": gaps(rng.choice(["x", "y", "z"], rows), 0.2),
        }
    )


@dataclass(frozen=True)
class Features:
    by: tuple[str, ...] = ("user",)
    windows: tuple = (5, 30, "all")
    delay: int = 0
    length: int = 3
    gap: int = 4

    @staticmethod
    def drawn(seed):
        rng = np.random.default_rng([seed, 1])
        windows = [(1,), (5, 30), (2, "all"), ("all",), (1000,)][rng.integers(5)]
        by = [("user",), ("user",), ("user", "shop"), ("shop",)][rng.integers(4)]
        return Features(
            by, windows, *map(int, rng.choice([[0, 0, 3], [1, 3, 200], [0, 4, 9]], axis=1))
        )

    @property
    def node(self):
        by, delay = self.by, self.delay
        return (
            (["click", "cents", "price"] >> ops.Rolling(by, "t", self.windows, AGGS, delay))
            + (["item"] >> ops.History(by, "t", self.length, self.windows[0], delay))
            + (["t"] >> ops.TimeSince(by))
            + (["t"] >> ops.Sessionize(by, self.gap))
        )

    def by_loop(self, asking, known=None):
        """The rows' features, if they see the rows of `known`, or else one another."""
        events = (asking if known is None else known).to_pylist()
        return [self._of_row(row, events) for row in asking.to_pylist()]

    def _of_row(self, row, events):
        key, now, tail = [row[name] for name in self.by], row["t"], "_by_" + "_".join(self.by)
        own = [e for e in events if [e[name] for name in self.by] == key and e["t"] is not None]
        earlier = [] if None in (*key, now) else [e for e in own if e["t"] < now]
        earlier.sort(key=lambda event: event["t"])

        def seen(window):
            reach = math.inf if window == "all" else self.delay + window
            return [e for e in earlier if self.delay < now - e["t"] <= reach]

        found = {}
        for name in ("click", "cents", "price"):
            for window in self.windows:
                values = [e[name] for e in seen(window) if e[name] is not None]
                found |= {f"{name}_{how}_{window}{tail}": _aggregate(how, values) for how in AGGS}
        found[f"item_history{tail}"] = [e["item"] for e in seen(self.windows[0])][-self.length :]
        found[f"t_since{tail}"] = float(now - earlier[-1]["t"]) if earlier else None
        start = now
        for event in reversed(earlier):
            if start - event["t"] > self.gap:
                break
            start = event["t"]
        return {**found, f"t_session{tail}": start}


def _aggregate(how, values):
    if how in ("count", "sum"):
        return len(values) if how == "count" else sum(values)
    if len(values) < (2 if how == "std" else 1):
        return None
    functions = {"mean": statistics.mean, "std": statistics.stdev, "min": min, "max": max}
    value = values[-1] if how == "last" else functions[how](values)
    return float(value) if how in ("mean", "std") else value


def rows_of(dataset):
    return dataset._read_whole(None)[0].to_arrow().to_pylist()


def assert_rows_equal(ours, theirs):
    """Only floats may differ, by rounding."""
    assert len(ours) == len(theirs)
    for number, (left, right) in enumerate(zip(ours, theirs, strict=True)):
        assert list(left) == list(right)
        for name, value in right.items():
            if left[name] != value:
                assert isinstance(value, float), (number, name, left[name], value)
                assert left[name] == pytest.approx(value, rel=1e-9), (number, name)
