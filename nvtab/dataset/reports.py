"""What `inspect` and `validate_dataset` give: plain data that prints as a table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nvtab import markup
from nvtab.deferred import pd

_HEADINGS = ["column", "type", "nulls", "min", "max", "distinct"]


@dataclass(frozen=True)
class ColumnReport:
    """`nulls` counts cells. The range and `cardinality` cover the values, within lists too."""

    name: str
    dtype: str
    nulls: int
    min: Any
    max: Any
    cardinality: int | None
    cardinality_is_exact: bool
    histogram: Sequence[Any]  # label and share, from 4,096 rows


@dataclass(frozen=True, repr=False)
class Inspection:
    num_rows: int
    columns: Sequence[ColumnReport]

    def __getitem__(self, name: str) -> ColumnReport:
        return {column.name: column for column in self.columns}[name]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def _caption(self) -> str:
        counts = {"row": self.num_rows, "column": len(self.columns)}
        return ", ".join(f"{n:,} {word}{'s' * (n != 1)}" for word, n in counts.items())

    def __repr__(self) -> str:
        return f"{self._caption}\n{_table(_HEADINGS, list(map(_cells, self.columns)))}"

    def _repr_html_(self) -> str:
        rows = [[*_cells(column), markup.bars(column.histogram)] for column in self.columns]
        return markup.table(self._caption, [*_HEADINGS, "shape"], rows, _HEADINGS[2:])


def _cells(column: ColumnReport) -> list[str]:
    size, about = column.cardinality, "" if column.cardinality_is_exact else "~"
    distinct = "" if size is None else f"{about}{size:,}"
    return [
        column.name,
        column.dtype,
        f"{column.nulls:,}",
        _short(column.min),
        _short(column.max),
        distinct,
    ]


@dataclass(frozen=True)
class FileReport:
    """For each row group: its rows, and an estimate of its bytes in memory."""

    path: str
    row_group_rows: Sequence[int]
    row_group_bytes: Sequence[int]
    differences: Sequence[str]  # from the schema that most files have


@dataclass(frozen=True, repr=False)
class Validation:
    """True if nvtab can read the files as one dataset, which differences alone do not prevent."""

    errors: Sequence[str]
    files: Sequence[FileReport]
    metadata: str  # of `_metadata`: "current", "missing", "stale" or "added"

    def __bool__(self) -> bool:
        return not self.errors

    def to_dict(self) -> dict[str, Any]:
        return {"valid": bool(self), **asdict(self)}

    def __repr__(self) -> str:
        cells = [
            [file.path, str(number), f"{rows:,}", f"{nbytes / 1e6:,.1f}"]
            for file in self.files
            for number, (rows, nbytes) in enumerate(
                zip(file.row_group_rows, file.row_group_bytes, strict=True)
            )
        ]
        lines = [_table(["file", "row group", "rows", "MB in memory"], cells), ""]
        lines += [
            f"{file.path} differs: {'; '.join(file.differences)}."
            for file in self.files
            if file.differences
        ]
        lines += [f"Error: {error}" for error in self.errors]
        verdict = "can be read as one dataset" if self else "cannot be read as they are"
        return "\n".join([*lines, f"_metadata is {self.metadata}.", f"The files {verdict}."])


def _short(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= 26 else text[:23] + "..."


def _table(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
    return pd.DataFrame(cells, columns=headings).to_string(index=False) if cells else ""
