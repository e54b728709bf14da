"""scikit-learn's X and y as the table that a workflow takes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array, column_or_1d

from nvtab.errors import ArgumentError, ColumnError
from nvtab.extras import described_type

Table: TypeAlias = pd.DataFrame | pa.Table


def as_rows(data: Any) -> Table | np.ndarray:
    """Return a frame of any library as pandas' or as an Arrow table, and other data as a matrix."""
    if isinstance(data, pd.DataFrame | pa.Table):
        return data
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return pa.table(data)
    if hasattr(data, "compute") or hasattr(data, "collect"):
        raise ArgumentError(
            f"scikit-learn needs rows in memory, but got {described_type(data)}. Pass a frame of "
            "them, or use nvtab.Workflow itself."
        )
    if isinstance(data, list | tuple) and np.asarray(data).dtype.kind in "US":
        data = np.array(data, object)  # or the numbers beside text would become text
    return check_array(data, dtype=None, ensure_all_finite=False, input_name="X")


def named(rows: Table | np.ndarray, names: Sequence[str]) -> Table:
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(rows, columns=names, copy=False)
    return (
        rows.rename_columns(names) if isinstance(rows, pa.Table) else rows.set_axis(names, axis=1)
    )


def with_target(table: Table, name: str, y: Any, needs_numbers: bool) -> Table:
    """Add y as a column. It is paired with the rows by position, whatever its index."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        y = pd.Series(column_or_1d(np.asarray(y)))
    if len(y) != len(table):
        raise ArgumentError(f"X has {len(table):,} rows, but y has {len(y):,}.")
    if needs_numbers and pd.api.types.infer_dtype(_distinct(y)) == "string":
        y = _as_zero_and_one(y)
    if isinstance(table, pa.Table):
        return table.append_column(name, pa.array(y, from_pandas=True))
    table = table.copy(deep=False)
    table[name] = y.array
    return table


def _distinct(labels: pd.Series) -> np.ndarray:
    """Return the distinct labels, unless their type shows that they are numbers."""
    return np.asarray(labels[:0] if labels.dtype.kind in "biuf" else labels.dropna().unique())


def _as_zero_and_one(labels: pd.Series) -> pd.Series:
    """As in scikit-learn, the class that sorts last is the positive one."""
    classes = sorted(_distinct(labels))
    if len(classes) > 2:
        raise ColumnError(
            f"TargetEncoding takes a mean of y, so y must hold numbers or two classes, but it has "
            f"{len(classes):,} classes. Use scikit-learn's TargetEncoder for those."
        )
    return labels.isin(classes[1:]).astype("float64").where(labels.notna().to_numpy())
