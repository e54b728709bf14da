"""The job of nvtab_sessions.py in Polars.

python polars_sessions.py IN_DIR OUT_DIR [streaming|in-memory]

Genres are encoded only after the grouping, which is in its favour.
"""

import sys
import time
from pathlib import Path

import polars as pl

LENGTH = 20
ENGINE = sys.argv[3] if len(sys.argv) > 3 else "streaming"


def vocabulary(values: pl.LazyFrame, name: str) -> pl.DataFrame:
    ranked = values.group_by(name).len().sort(["len", name], descending=[True, False])
    return ranked.select(name, id=pl.int_range(3, pl.len() + 3)).collect(engine="streaming")


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    rows = pl.scan_parquet(sorted(source_dir.glob("*.parquet")))
    items = vocabulary(rows.select("item"), "item")
    genres = vocabulary(rows.select("genres").explode("genres"), "genres")
    events = rows.select(
        "user", "time", "genres", pl.col("item").replace_strict(items["item"], items["id"])
    )
    sessions = events.group_by("user").agg(
        item_count=pl.len().cast(pl.Int64),
        genres_last=pl.col("genres").get(pl.col("time").arg_max()),
        item_list=pl.col("item").sort_by("time").tail(LENGTH),
    )
    as_ids = pl.element().replace_strict(genres["genres"], genres["id"])
    out = sessions.filter(pl.col("item_count") >= 2).with_columns(
        pl.col("genres_last").list.eval(as_ids),
        pl.col("item_list").list.concat(pl.lit([0] * LENGTH)).list.head(LENGTH),
    )
    out_dir.mkdir(parents=True)
    out.sink_parquet(out_dir / "out.parquet", compression="snappy", engine=ENGINE)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
