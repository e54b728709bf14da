"""How a value travels to or from a cluster: its large tables go by file."""

import io
from collections.abc import Callable
from typing import Any

import cloudpickle

from nvtab.errors import ClusterError
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpillFile
from nvtab.io.storage import display
from nvtab.stats import Table
from nvtab.stats.table import one_per_process

_MOST_INLINE_BYTES = 100_000


class Shipper:
    """`scratch` gives a folder that every worker sees, or None if there is none."""

    def __init__(self, scratch: Callable[[], Scratch | None]) -> None:
        self._scratch = scratch
        self._files: dict[str, SpillFile] = {}

    def pickled(self, value: Any) -> bytes:
        shipper, sink = self, io.BytesIO()

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, each: Any) -> Any:
                if isinstance(each, Table) and (file := shipper._file(each)):
                    return one_per_process, (each.token, _read, file, each.keys)
                return super().reducer_override(each)

        Pickler(sink, protocol=5).dump(value)
        return sink.getvalue()

    def _file(self, table: Table) -> SpillFile | None:
        is_new = table.token not in self._files
        if is_new and table.nbytes > _MOST_INLINE_BYTES and (scratch := self._scratch()):
            self._files[table.token] = SpillFile.write(table.data, None, *scratch.new_file())
        return self._files.get(table.token)


def pickled_on_worker(value: Any, scratch: Scratch | None) -> bytes:
    """Pickle a result for the client. Its tables would otherwise pass through the scheduler."""
    return Shipper(lambda: scratch if scratch and scratch.is_visible() else None).pickled(value)


def _read(file: SpillFile, keys: tuple[str, ...]) -> Table:
    try:
        return Table(file.read(), keys)
    except FileNotFoundError:
        raise ClusterError(
            f"A worker that joined late cannot see the fitted table {display(file.fs, file.path)}. "
            "Pass Workflow(..., scratch=URL) with storage that all workers share."
        ) from None
