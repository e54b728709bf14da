"""The job of nvtab_encoding.py in Polars. Its folds come from Polars' own hash.

python polars_encoding.py IN_DIR OUT_DIR [streaming|in-memory|windows]

The first two join small tables of totals to the rows; the third uses window expressions.
"""

import sys
import time
from pathlib import Path

import polars as pl

KEYS = [["user"], ["item"], ["author"], ["author", "language"]]
LABELS = ["like", "reply"]
FOLDS, SMOOTH = 5, 20
WAY = sys.argv[3] if len(sys.argv) > 3 else "streaming"


def smoothed(key: list[str], label: str, total: pl.Expr, count: pl.Expr) -> pl.Expr:
    mean = (total + SMOOTH * pl.col(f"{label}.prior")) / (count + SMOOTH)
    return mean.cast(pl.Float32).alias("_".join(["TE", *key, label]))


def by_joins(rows: pl.LazyFrame, priors: pl.LazyFrame) -> pl.LazyFrame:
    out = rows
    for key in KEYS:
        totals = (
            rows.group_by(*key, "fold").agg(pl.len(), pl.col(LABELS).sum()).join(priors, "fold")
        )
        count = pl.col("len").sum().over(key)
        means = [
            smoothed(key, n, pl.col(n).sum().over(key) - pl.col(n), count - pl.col("len"))
            for n in LABELS
        ]
        table = totals.select(
            *key, "fold", *means, count.cast(pl.Int64).alias("_".join([*key, "count"]))
        )
        out = out.join(table, [*key, "fold"], "left")
    return out


def by_windows(rows: pl.LazyFrame, priors: pl.LazyFrame) -> pl.LazyFrame:
    columns = []
    for key in KEYS:
        count, own = pl.len().over(key), [*key, "fold"]
        for label in LABELS:
            total = pl.col(label).sum()
            columns.append(
                smoothed(key, label, total.over(key) - total.over(own), count - pl.len().over(own))
            )
        columns.append(count.cast(pl.Int64).alias("_".join([*key, "count"])))
    return rows.join(priors, "fold").with_columns(columns)


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    rows = pl.scan_parquet(sorted(source_dir.glob("*.parquet")), row_index_name="row")
    fold = (pl.col("row").hash(42) % FOLDS).cast(pl.UInt8).alias("fold")
    rows = rows.select("user", "item", "author", "language", *LABELS, fold)
    totals = rows.group_by("fold").agg(pl.len(), pl.col(LABELS).sum())
    others = pl.col("len").sum() - pl.col("len")
    priors = totals.select(
        "fold", *(((pl.col(n).sum() - pl.col(n)) / others).alias(f"{n}.prior") for n in LABELS)
    )
    priors = priors.collect().lazy()
    out = by_windows(rows, priors) if WAY == "windows" else by_joins(rows, priors)
    out_dir.mkdir(parents=True)
    out = out.select("^TE_.*$", "^.*_count$", *LABELS)
    engine = "in-memory" if WAY == "in-memory" else "streaming"
    out.sink_parquet(out_dir / "out.parquet", compression="snappy", engine=engine)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
