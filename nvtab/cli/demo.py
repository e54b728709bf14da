"""`nvtab demo`: the main job on a small, made-up click log."""

from __future__ import annotations

import argparse
import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from nvtab.dataset import Dataset
from nvtab.deferred import pd
from nvtab.errors import OutputExistsError
from nvtab.io import Shuffle
from nvtab.io.sizes import as_count
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize, get_embedding_sizes
from nvtab.workflow import Workflow

CATS = ["user", "item", "device"]
CONTS = ["views", "price"]


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="run the main job on a small, made-up click log")
    parser.add_argument("--rows", type=int, default=200_000, help="training rows (%(default)s)")
    parser.add_argument("--out", type=Path, help="keep the files in this folder")
    parser.set_defaults(run=run)


def click_log(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    views = pd.Series(rng.lognormal(2, 1.5, rows).astype("int32") - 1, dtype="Int32")
    return pd.DataFrame(
        {
            "user": pd.Series(50_000 ** rng.random(rows)).astype("int64").map("u{:05}".format),
            "item": (5_000 ** rng.random(rows)).astype("int64") * 7919,
            "device": rng.choice(np.array(["phone", "laptop", "tablet", None]), rows),
            "views": views.mask(rng.random(rows) < 0.2),
            "price": rng.lognormal(3, 1, rows).round(2),
            "label": (rng.random(rows) < 0.25).astype("int8"),
        }
    )


def run(options: argparse.Namespace) -> None:
    rows = as_count("--rows", options.rows)
    if options.out and options.out.is_dir() and any(options.out.iterdir()):
        raise OutputExistsError(f"{options.out} is not empty. Choose another folder.")
    with contextlib.ExitStack() as stack:
        folder = options.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        print("The first run compiles nvtab's kernels, which takes some seconds.\n", flush=True)
        train = Dataset(click_log(rows, 0), npartitions=4).to_parquet(folder / "raw/train")
        valid = Dataset(click_log(max(rows // 5, 1), 1)).to_parquet(folder / "raw/valid")
        print(f"A made-up click log of {train.num_rows:,} rows:\n{train.head()}\n", flush=True)

        start = time.perf_counter()
        workflow = Workflow(cat_names=CATS, cont_names=CONTS, label_name=["label"])
        workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
        workflow.add_cont_preprocess(Normalize())
        workflow.add_cat_preprocess(Categorify())
        written = workflow.apply(train, shuffle=Shuffle.PER_WORKER, output_path=folder / "train")
        checked = workflow.apply(valid, record_stats=False, output_path=folder / "valid")
        workflow.save(folder / "workflow")
        seconds = time.perf_counter() - start

        print(f"{workflow.explain()}\n\nEncoded, scaled and shuffled:\n{written.head()}\n")
        print(f"Embedding tables (rows, width): {get_embedding_sizes(workflow)}")
        print(
            f"Wrote {written.num_rows:,} training rows, {checked.num_rows:,} validation rows and "
            f"the fitted workflow in {seconds:.1f} s."
        )
        print(f"They are in {folder}." if options.out else "Pass --out FOLDER to keep them.")
