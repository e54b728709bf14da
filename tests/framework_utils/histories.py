"""A log whose items are encoded, for the tests of shared tables."""

import numpy as np
import pandas as pd

import nvtab as nvt
from nvtab import ops

HISTORY = "item_history_by_user"
IDS = ["item"] >> ops.Categorify()
PAST = IDS >> ops.History("user", "t", 3)
LABEL = ["y"] >> ops.AddTags(nvt.Tags.TARGET)


def encoded(node):
    random = np.random.default_rng(0)
    columns = {"user": 6, "item": 5, "shop": 5, "y": 2}
    log = pd.DataFrame({name: random.integers(0, n, 60) for name, n in columns.items()})
    return nvt.Workflow(node).fit_transform(nvt.Dataset(log.assign(t=range(60))))
