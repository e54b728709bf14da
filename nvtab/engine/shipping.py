"""How a value travels to a cluster: its large tables go by file, so the graph stays small."""

import io
from collections.abc import Callable
from typing import Any

import cloudpickle
import pyarrow as pa

from nvtab.errors import ClusterError
from nvtab.io.files import display
from nvtab.io.scratch import Scratch
from nvtab.stats import Table
from nvtab.stats.table import one_per_process

_MOST_INLINE_BYTES = 100_000


class Shipper:
    def __init__(self) -> None:
        self._files: dict[str, tuple[Any, str]] = {}

    def pickled(self, value: Any, scratch: Callable[[], Scratch | None]) -> bytes:
        """`scratch` gives a folder that every worker sees, or None if there is none."""
        shipper, sink = self, io.BytesIO()

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, each: Any) -> Any:
                if isinstance(each, Table) and (file := shipper._file(each, scratch)):
                    return one_per_process, (each.token, _read, *file, each.keys)
                return super().reducer_override(each)

        Pickler(sink, protocol=5).dump(value)
        return sink.getvalue()

    def _file(self, table: Table, shared: Callable[[], Scratch | None]) -> tuple[Any, str] | None:
        is_new = table.token not in self._files
        if is_new and table.nbytes > _MOST_INLINE_BYTES and (scratch := shared()):
            fs, path = self._files[table.token] = scratch.new_file()
            with fs.open(path, "wb") as file, pa.ipc.new_stream(file, table.data.schema) as writer:
                writer.write_table(table.data)
        return self._files.get(table.token)


def _read(fs: Any, path: str, keys: tuple[str, ...]) -> Table:
    try:
        return Table(pa.ipc.open_stream(fs.cat_file(path)).read_all(), keys)
    except FileNotFoundError:
        raise ClusterError(
            f"A worker that joined late cannot see the fitted table {display(fs, path)}. Pass "
            "Workflow(..., scratch=URL) with storage that all workers share."
        ) from None
