"""HugeCTR's input: parquet with two side files, or its own binary rows."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch
from nvtab.errors import ArgumentError, ColumnError
from nvtab.io.formats.parquet.output import ParquetOutput
from nvtab.io.output import FileWriter, WrittenFile
from nvtab.schema import ColumnSchema, Schema, Tags

_HEADER_BYTES = 64


@dataclass(frozen=True)
class Roles:
    cats: Sequence[str]
    conts: Sequence[str]
    labels: Sequence[str]

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).most_common(1):
            if count > 1:
                raise ArgumentError(f"{name!r} is named {count} times, but can have only one role.")

    @property
    def floats(self) -> list[str]:
        return [*self.labels, *self.conts]

    @property
    def names(self) -> list[str]:
        """All the columns, in HugeCTR's order."""
        return [*self.floats, *self.cats]

    def tagged(self, schema: Schema) -> Schema:
        schema.select_by_name(self.names)  # each must be there
        tags = [Tags.TARGET] * len(self.labels) + [Tags.CONTINUOUS] * len(self.conts)
        by_name = dict(zip(self.names, tags + [Tags.CATEGORICAL] * len(self.cats), strict=True))
        return Schema(column.with_tags(by_name.get(column.name, ())) for column in schema)

    def side_files(
        self, written: Sequence[WrittenFile], folder: str, names: Sequence[str]
    ) -> dict[str, bytes]:
        paths = [f"{folder}/{each.name}" for each in written]
        described: dict[str, Any] = {
            "file_stats": [{"file_name": each.name, "num_rows": each.rows} for each in written]
        }
        for role in ("cats", "conts", "labels"):
            described[role] = [
                {"col_name": n, "index": names.index(n)} for n in getattr(self, role)
            ]
        return {
            "_file_list.txt": "".join(f"{line}\n" for line in [len(paths), *paths]).encode(),
            "_metadata.json": json.dumps(described).encode(),
        }


@dataclass(frozen=True)
class ParquetWithRoles(ParquetOutput):
    roles: Roles = Roles((), (), ())

    def side_files(self, written: Sequence[WrittenFile], folder: str) -> dict[str, bytes]:
        names = [name for name in self.schema.column_names if name not in self.partition_on]
        own = self.roles.side_files(written, folder, names)
        return {**own, **super().side_files(written, folder)}


@dataclass(frozen=True)
class BinaryOutput:
    """A header of eight int64, then rows of float32 labels and conts and (1, uint32 id) pairs."""

    roles: Roles

    ending = ".data"

    def schema(self, source: Schema) -> Schema:
        roles = self.roles
        for column in source.select_by_name(roles.names):
            if column.is_list or dtypes.family(column.dtype) not in ("numbers", "nulls"):
                raise ColumnError(
                    f"HugeCTR's binary form holds one number a column, but {column.name!r} is "
                    f"{dtypes.type_name(column.arrow_type)}. Encode it first, or write parquet."
                )
        floats = [ColumnSchema(name, pa.float32()) for name in roles.floats]
        ids = [ColumnSchema(name, pa.uint32(), nullable=False) for name in roles.cats]
        return Schema([*floats, *ids])

    @property
    def row_words(self) -> int:
        return len(self.roles.floats) + 2 * len(self.roles.cats)

    def writer(self, file: Any, backend: Backend) -> FileWriter:
        return _BinaryWriter(file, self)

    def count_rows(self, file: Any) -> int:
        return (file.seek(0, 2) - _HEADER_BYTES) // (4 * self.row_words)

    def side_files(self, written: Sequence[WrittenFile], folder: str) -> dict[str, bytes]:
        return self.roles.side_files(written, folder, self.roles.names)


class _BinaryWriter:
    """The header needs the row count, and remote files cannot seek, so rows wait in a spool."""

    def __init__(self, file: Any, output: BinaryOutput) -> None:
        self._file = file
        self._output = output
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._rows = 0

    def write(self, batch: Batch) -> None:
        roles, backend = self._output.roles, batch.backend
        words = np.ones((batch.num_rows, self._output.row_words), "<u4")
        floats = len(roles.floats)
        places = [*range(floats), *range(floats + 1, self._output.row_words, 2)]
        for name, place in zip(roles.names, places, strict=True):
            values = backend.to_arrow(batch[name]).to_numpy(zero_copy_only=False)
            words[:, place] = values.view("u4")
        self._spool.write(words.tobytes())
        self._rows += batch.num_rows

    def close(self) -> None:
        roles = self._output.roles
        counts = [len(roles.labels), len(roles.conts), len(roles.cats)]
        with self._spool as spool:
            self._file.write(np.array([0, self._rows, *counts, 0, 0, 0], "<i8").tobytes())
            spool.seek(0)
            shutil.copyfileobj(spool, self._file)
