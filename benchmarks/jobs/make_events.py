"""Write a synthetic log of users' events on items, in time order.

python make_events.py OUT_DIR --rows 8000000 [--hot-key]

Users and items follow power laws; each item has one to four of 20 genres. With --hot-key, user 0
has a third of the rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

USERS, ITEMS, AUTHORS, LANGUAGES = 1_000_000, 200_000, 50_000, 30
GENRES = [f"genre_{letter}" for letter in "abcdefghijklmnopqrst"]
ROWS_PER_FILE = 1_000_000
ROWS_PER_GROUP = 250_000


def scattered(ranks: np.ndarray) -> np.ndarray:
    return (ranks.astype("uint32") * np.uint32(2654435761)).astype("int64")


def make_table(start: int, rows: int, genres: pa.Array, rng: np.random.Generator) -> pa.Table:
    item = (ITEMS ** rng.random(rows)).astype("int64")
    return pa.table(
        {
            "user": scattered(USERS * rng.random(rows) ** 2),
            "item": scattered(item),
            "author": scattered(AUTHORS ** rng.random(rows)),
            "language": (LANGUAGES ** rng.random(rows)).astype("int32"),
            "time": 1_700_000_000_000
            + 10 * np.arange(start, start + rows)
            + rng.integers(0, 10, rows),
            "genres": genres.take(item),
            "like": (rng.random(rows) < 0.4).astype("int8"),
            "reply": (rng.random(rows) < 0.05).astype("int8"),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--hot-key", action="store_true")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    genres = pa.array(
        [rng.choice(GENRES, n, replace=False).tolist() for n in rng.integers(1, 5, ITEMS)]
    )
    for part, start in enumerate(range(0, args.rows, ROWS_PER_FILE)):
        table = make_table(start, min(ROWS_PER_FILE, args.rows - start), genres, rng)
        if args.hot_key:
            users = table["user"].to_numpy() * (rng.random(len(table)) > 1 / 3)
            table = table.set_column(0, "user", [users])
        pq.write_table(table, args.out / f"day_{part:03}.parquet", row_group_size=ROWS_PER_GROUP)


if __name__ == "__main__":
    main()
