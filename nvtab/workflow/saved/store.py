"""The folder of a saved workflow: one JSON document, and tables named by their digests.

The document is replaced last and in one step, so a save takes effect whole or not at all.
"""

import contextlib
import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.errors import OutputExistsError, PathNotFoundError, SavedWorkflowError
from nvtab.io.files import display, locate, put_file
from nvtab.stats.sharded import Shard, ShardedTable

FORMAT_VERSION = 2
_FORMAT = "nvtab workflow"
_DOCUMENT = "workflow.json"
_TABLES = "_tables"
_TABLE_NAME = re.compile(r"[0-9a-f]{64}\.parquet")


class Store:
    def __init__(self, url: Any, storage_options: Mapping[str, Any] | None) -> None:
        self._fs, self._folder = locate(url, storage_options)
        self._document = f"{self._folder}/{_DOCUMENT}"
        self._pending: dict[str, Callable[[], bytes]] = {}

    def __str__(self) -> str:
        return display(self._fs, self._folder)

    def add_table(self, table: pa.Table | tuple[ShardedTable, Shard]) -> str:
        if isinstance(table, tuple):  # shards are copied one at a time, when they are written
            whole, shard = table
            self._pending[f"{shard.digest}.parquet"] = partial(whole.content, shard)
            return f"{shard.digest}.parquet"
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
        data = sink.getvalue()
        name = f"{hashlib.sha256(data).hexdigest()}.parquet"
        self._pending[name] = data.to_pybytes
        return name

    def commit(self, body: Mapping[str, Any]) -> None:
        fs, tables = self._fs, f"{self._folder}/{_TABLES}"
        if fs.isfile(self._folder) or (fs.exists(self._document) and not self._holds_a_workflow()):
            raise OutputExistsError(f"{self} holds something other than a saved workflow.")
        fs.makedirs(tables if self._pending else self._folder, exist_ok=True)
        for name, content in self._pending.items():
            put_file(fs, f"{tables}/{name}", content())
        head = {"format": _FORMAT, "format_version": FORMAT_VERSION, "digest": _digest(body)}
        put_file(fs, self._document, json.dumps({**head, "workflow": body}, indent=1).encode())
        with contextlib.suppress(FileNotFoundError):
            for path in fs.ls(tables, detail=False):
                name = posixpath.basename(path)
                if _TABLE_NAME.match(name) and name not in self._pending:
                    fs.rm_file(path)

    def _holds_a_workflow(self) -> bool:
        start = self._fs.cat_file(self._document, 0, 64)
        return (
            not start or _FORMAT.encode() in start or self._fs.exists(f"{self._folder}/{_TABLES}")
        )

    def body(self) -> dict[str, Any]:
        if not self._fs.isfile(self._document):
            if self._fs.exists(f"{self._folder}/workflow.pkl"):
                raise SavedWorkflowError(f"{self} is NVTabular's pickle. Fit it again with nvtab.")
            raise PathNotFoundError(f"There is no saved workflow in {self}: it has no {_DOCUMENT}.")
        try:
            document = json.loads(self._fs.cat_file(self._document))
            version = document["format_version"]
            is_newer = document["format"] == _FORMAT and version > FORMAT_VERSION
            is_whole = is_newer or document["digest"] == _digest(document["workflow"])
        except (ValueError, LookupError, TypeError) as error:
            raise self.damaged(f"{_DOCUMENT} cannot be read ({error!r})") from None
        if is_newer:
            raise SavedWorkflowError(
                f"{self} was saved in format {version}, but this nvtab reads formats up to "
                f"{FORMAT_VERSION}. Upgrade nvtab."
            )
        if not is_whole:
            raise self.damaged(f"{_DOCUMENT} does not match its digest")
        return document["workflow"]

    def _table_path(self, name: str) -> str:
        path = f"{self._folder}/{_TABLES}/{name}"
        if not _TABLE_NAME.fullmatch(name) or not self._fs.isfile(path):
            raise self.damaged(f"{_TABLES}/{name} is missing")
        return path

    def sharded(
        self, saved: Sequence[Mapping[str, Any]], schema: pa.Schema, keys: Sequence[str]
    ) -> ShardedTable:
        """It is read from this folder as it is needed, and each shard's digest is checked then."""
        shards = [
            Shard(self._table_path(each["file"]), each["file"][:64], each["rows"], each["bytes"])
            for each in saved
        ]
        return ShardedTable(self._fs, shards, schema, keys)

    def table(self, name: str) -> pa.Table:
        data = self._fs.cat_file(self._table_path(name))
        if not name.startswith(hashlib.sha256(data).hexdigest()):
            raise self.damaged(f"{_TABLES}/{name} does not match its digest")
        return pq.ParquetFile(pa.BufferReader(data)).read()

    def damaged(self, reason: str) -> SavedWorkflowError:
        return SavedWorkflowError(
            f"The saved workflow in {self} is damaged: {reason}. Restore it, or fit and save again."
        )


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
