"""Checks that contenders computed the same thing. They use none of nvtab's code."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np

# nvtab's ids for null and for an unseen value, and those that scikit-learn is told to give.
_RESERVED_IDS = {1: -2, 2: -1}


def _rows(folder: Path) -> str:
    return f"read_parquet('{folder}/*.parquet')"


def _columns(folder: Path) -> dict[str, str]:
    return {
        name: kind for name, kind, *_ in duckdb.sql(f"describe from {_rows(folder)}").fetchall()
    }


def _summary(folder: Path, exact: list[str], floats: list[str]) -> tuple[int, int, list[float]]:
    """Sums that ignore the order of rows, but not which values share a row."""
    cells = ", ".join(f'"{name}"::varchar' for name in exact)
    sums = "".join(f', avg("{n}" * (row % 1000) / 1000), avg("{n}" * "{n}")' for n in floats)
    source = f"(select *, hash(concat_ws('|', {cells})) as row from {_rows(folder)})"
    ((count, digest, *means),) = duckdb.sql(
        f"select count(*), sum(row){sums} from {source}"
    ).fetchall()
    return count, digest, means


def check(ours: Path, theirs: Path, tolerance: float) -> None:
    """Integer and list cells must be equal, row for row; floats must agree on weighted means."""
    columns = _columns(ours)
    if columns.keys() != _columns(theirs).keys():
        raise SystemExit(f"The columns of {ours} and {theirs} differ.")
    floats = sorted(name for name, kind in columns.items() if kind in ("FLOAT", "DOUBLE"))
    exact = sorted(columns.keys() - set(floats))
    left, right = _summary(ours, exact, floats), _summary(theirs, exact, floats)
    gap = max((abs(a - b) for a, b in zip(left[2], right[2], strict=True)), default=0)
    if left[:2] != right[:2] or not gap <= tolerance:
        raise SystemExit(f"{ours} and {theirs} disagree: {left[:2]}, {right[:2]}, floats by {gap}.")


def check_apart(ours: Path, theirs: Path, tolerance: float) -> None:
    """In another process: a child's peak memory starts from its parent's, which must stay small."""
    subprocess.run([sys.executable, __file__, ours, theirs, str(tolerance)], check=True)


def check_served(name: str, ours: np.ndarray, theirs: np.ndarray, floats: int) -> None:
    """The first `floats` columns must be close, and the others' ids the same up to relabelling."""
    ours = ours[: len(theirs)]
    if ours.shape != theirs.shape or not len(theirs):
        raise SystemExit(f"{name} gave {ours.shape} values, and scikit-learn {theirs.shape}.")
    for column, (left, right) in enumerate(zip(ours.T, theirs.T, strict=True)):
        if column < floats:
            agree = np.allclose(left, right, rtol=0, atol=1e-5)
        else:
            pairs = {*zip(left, right, strict=True), *_RESERVED_IDS.items()}
            agree = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
        if not agree:
            raise SystemExit(f"{name} and scikit-learn disagree in column {column}.")


if __name__ == "__main__":
    check(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
