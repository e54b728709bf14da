"""What the GPU backend needs beyond the API that cuDF shares with pandas and CuPy with NumPy."""

from collections.abc import Callable, Mapping, Sequence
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

    def is_usable(self) -> bool: ...

    def device_name(self) -> str: ...

    def device_memory(self) -> int: ...

    def device_setter(self) -> Callable[[], Any]:
        """A function that makes this thread's device the current one of another thread."""

    def to_host(self, array: Array) -> Any: ...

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

    def text_bytes(self, text: Series) -> int: ...

    def hash_text(self, text: Series) -> Series:
        """XXH64 with seed 0, as uint64. What nulls give is of no account."""

    def parse_hex(self, digits: Series) -> Series:
        """One to 16 bare hexadecimal digits, as the int64 of those bits."""

    def read_parquet(
        self, path: str, columns: Sequence[int], group: int, rows: tuple[int, int] | None
    ) -> dict[str, Series]:
        """A row group, or `rows` of it as the first within the file and a count."""

    def parquet_writer(self, sink: Any, schema: pa.Schema, codec: str) -> TableWriter: ...
