"""Parquet that is encoded on the host, from columns on the device."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from nvtab.backend.base import Backend
from nvtab.backend.columns import Column
from nvtab.backend.cpu import CPU, parquet


class HostWriter:
    def __init__(self, backend: Backend, file: Any, schema: pa.Schema, compression: Any) -> None:
        self._backend = backend
        self._writer = parquet.Writer(CPU, file, schema, compression, _on_every_core)

    def write(self, columns: Mapping[str, Column]) -> None:
        fetched = self._backend.downloaded(list(columns.values()))
        self._writer.write(dict(zip(columns, fetched, strict=True)))

    def close(self) -> Any:
        return self._writer.close()


def _on_every_core(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """One task drives a GPU, so it has the host's cores to itself."""
    with ThreadPoolExecutor(thread_name_prefix="nvtab-encode") as pool:
        return list(pool.map(function, items))
