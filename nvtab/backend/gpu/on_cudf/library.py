"""What is needed of cuDF beyond the API that it shares with pandas."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from nvtab.backend.columns import Array

Series: TypeAlias = Any


class TableWriter(Protocol):
    def write(self, columns: Sequence[Series]) -> None:
        """Append one row group."""

    def close(self) -> bytes:
        """Finish the file, and return a parquet file that holds only its footer."""


class Library(Protocol):
    """`rapids.py` is the real one. Tests supply another, on pandas and NumPy."""

    xp: Any
    frames: Any

    def pool_memory(self) -> None:
        """Have freed device memory reused, unless the user has set up an allocator."""

    def from_arrow(self, array: pa.Array | pa.ChunkedArray) -> Series: ...

    def to_arrow(self, series: Series) -> pa.Array: ...

    def arrow_type(self, series: Series) -> pa.DataType: ...

    def plain(self, series: Series) -> Series:
        """The same values in the one dtype that the backend holds them in, with no zone."""

    def from_user(self, values: Any) -> Series | None:
        """A user's series or array if it lies on the device, else None."""

    def to_user(self, columns: Mapping[str, Series], num_rows: int) -> Any: ...

    def to_array(self, series: Series) -> Array:
        """Numbers or booleans with no nulls."""

    def with_nulls(self, series: Series, valid: Array) -> Series:
        """A series just made from an array, in its own type, with null where `valid` is False."""

    def take(self, series: Series, rows: Array) -> Series:
        """A row beyond the end gives null."""

    def list_parts(self, lists: Series) -> tuple[Series, Series]:
        """Each list's length, or null; and the values of one level down, end to end."""

    def lists(self, offsets: Array, values: Series, valid: Array | None) -> Series: ...

    def null_count(self, series: Series) -> int:
        """cuDF keeps this on the host. NaN does not count."""

    def text_bytes(self, text: Series) -> int: ...

    def hash_text(self, text: Series, seed: int) -> Series:
        """XXH64, as uint64. What nulls give is of no account."""

    def parse_hex(self, digits: Series) -> Series:
        """One to 16 bare hexadecimal digits, as the int64 of those bits."""

    def read_parquet(
        self, path: str, columns: Sequence[int], groups: Sequence[int], rows: tuple[int, int] | None
    ) -> dict[str, Series]:
        """Row groups, or `rows` of them as the first within the file and a count."""

    def parquet_writer(self, sink: Any, schema: pa.Schema, codec: str) -> TableWriter: ...
