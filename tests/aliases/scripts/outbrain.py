"""Clicks on adverts to features on a cluster, as a notebook for NVTabular would do it."""

import numpy as np
import scipy.sparse
from nvtab.ops.column_similarity import ColumnSimilarity
from nvtab.ops.operator import ColumnSelector, Operator

import nvtab as nvt
from nvtab import ops


class DaysSince(Operator):
    """The age of a page when it was shown."""

    def transform(self, col_selector, df):
        days = {f"{name}_days": (df["shown"] - df[name]).dt.days for name in col_selector.names}
        return df.assign(**days)

    def column_mapping(self, col_selector):
        return {f"{name}_days": [name] for name in col_selector.names}

    @property
    def dependencies(self):
        return ["shown"]

    @property
    def output_dtype(self):
        return np.int32


topics = scipy.sparse.load_npz("topics.npz")
country = (
    ColumnSelector(["geo"]) >> (lambda col: col.str.slice(0, 2)) >> ops.Rename(postfix="_land")
)
places = ops.Subgraph("places", (country + "geo") >> ops.FillMissing() >> ops.HashBucket(50))
ages = ["published"] >> DaysSince() >> ops.FillMissing() >> ops.Clip(min_value=0)
rates = [["ad", "page"], "ad"] >> ops.TargetEncoding(
    "clicked", kfold=None, fold_seed=None, p_smooth=10, name_sep="+", drop_folds=False
)
counts = ["ad"] >> ops.JoinGroupby(stats=["count"], on_host=True) >> ops.LogOp()
likeness = [["page", "ad_page"]] >> ColumnSimilarity(topics, metric="cosine", on_device=False)
numbers = (rates + counts + likeness) >> ops.AddProperties({"group": "numbers"})
workflow = nvt.Workflow(places + ages + numbers + ["clicked"])

with nvt.Distributed(n_workers=1, threads_per_worker=2):
    clicks = nvt.Dataset("clicks", engine="parquet", part_mem_fraction=0.1).persist()
    made = workflow.fit_transform(nvt.Dataset(clicks))
    made.to_parquet("out", out_files_per_proc=2)
    nvt.Dataset(made, schema=numbers.output_schema).to_npy("numbers")

result = nvt.Dataset("out").to_ddf().compute(scheduler="synchronous")
served = workflow.get_subworkflow("places").transform_row({"geo": "NO>12"})
