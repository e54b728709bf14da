"""What arrays alone cannot give the GPU backend: text, parquet and users' frames."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from nvtab.backend.base import KeyIndex, ParquetWriter
from nvtab.backend.columns import Array, Column, ListColumn, NativeColumn
from nvtab.schema import Schema


class Supplier(Protocol):
    """cuDF where that is installed, and otherwise the host. It decides what a NativeColumn holds.

    A method with no docstring is the backend's primitive of that name, for native columns.
    """

    def uploaded(self, column: Any) -> NativeColumn:
        """The host's native column, which may be coded."""

    def arrays_in(self, column: NativeColumn) -> Sequence[Array]:
        """The device arrays that `downloaded` needs on the host."""

    def downloaded(self, column: NativeColumn, *arrays: Any) -> Column: ...

    def from_series(self, values: Any) -> Column: ...

    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any: ...

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter: ...

    def take(self, column: NativeColumn, rows: Array) -> Column: ...

    def slice(self, column: NativeColumn, start: int, stop: int) -> Column: ...

    def concat(self, columns: Sequence[NativeColumn]) -> Column: ...

    def valid(self, column: NativeColumn) -> Array | None: ...

    def fill(self, column: NativeColumn, value: pa.Scalar) -> Column: ...

    def cast(self, column: Column, dtype: pa.DataType) -> Column: ...

    def nbytes(self, column: NativeColumn) -> int: ...

    def hash_text(self, column: NativeColumn) -> Array:
        """What nulls give is of no account."""

    def text_index(self, dtype: pa.DataType) -> KeyIndex: ...

    def sort_words(self, column: NativeColumn) -> list[Array]:
        """Unsigned words, most significant first, that sort as the values do."""

    def split_text(self, column: NativeColumn, separator: str) -> ListColumn: ...

    def parse_hex(self, column: NativeColumn) -> Column: ...
