"""The folder of a saved workflow or state: one JSON document, and tables named by their digests.

The document is replaced last and in one step, so a save takes effect whole or not at all.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.errors import MissingExtraError, OutputExistsError, PathNotFoundError, SavedWorkflowError
from nvtab.io.failures import from_storage, is_from_storage
from nvtab.io.storage import (
    display,
    exists,
    is_file,
    locate,
    make_lasting_folder,
    put_file,
    uncached,
)
from nvtab.stats.sharded import Shard, ShardedTable
from nvtab.workflow.saved import claims

T = TypeVar("T")

_MOST_TRIES = 100


@dataclass(frozen=True)
class Form:
    """What is saved, the newest version of its format, and the folder of its tables.

    `remedy` tells a user what to do if it is lost.
    """

    noun: str
    version: int
    tables: str
    remedy: str

    @property
    def name(self) -> str:
        return f"nvtab {self.noun}"

    @property
    def document(self) -> str:
        return f"{self.noun}.json"


WORKFLOW = Form("workflow", 2, "_tables", "fit and save again")


class Store:
    def __init__(
        self, url: Any, storage_options: Mapping[str, Any] | None, form: Form = WORKFLOW
    ) -> None:
        self._form = form
        self._cached, self._folder = locate(url, storage_options)
        self._fs = uncached(self._cached)  # only tables, which never change, may come from a cache
        self._document = f"{self._folder}/{self._form.document}"
        self._tables = f"{self._folder}/{self._form.tables}"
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

    def check_replaceable(self) -> None:
        if is_file(self._fs, self._folder) or not self._may_replace_document():
            raise OutputExistsError(f"{self} holds something other than a saved {self._form.noun}.")

    def commit(self, body: Mapping[str, Any]) -> None:
        fs, form = self._fs, self._form
        self.check_replaceable()
        head = {"format": form.name, "format_version": form.version, "digest": _digest(body)}
        make_lasting_folder(fs, self._tables if self._pending else self._folder)
        with claims.claiming(fs, self._tables, self._pending):
            for name, content in self._pending.items():
                put_file(fs, f"{self._tables}/{name}", content())
            put_file(fs, self._document, json.dumps({**head, form.noun: body}, indent=1).encode())
        with contextlib.suppress(Exception):  # the save has taken effect, and the next will tidy
            claims.remove_unused(fs, self._tables, partial(fs.cat_file, self._document))

    def _may_replace_document(self) -> bool:
        if not exists(self._fs, self._document) or exists(self._fs, self._tables):
            return True
        start = self._fs.cat_file(self._document)[:64]
        return not start or self._form.name.encode() in start

    def read(self, rebuild: Callable[[dict[str, Any]], T]) -> T:
        """Return what `rebuild` makes of the document. If a save gets in between, start again."""
        for tries in range(_MOST_TRIES):
            version = self._version()
            try:
                return self._rebuilt(rebuild, self._body())
            except SavedWorkflowError:
                # S3 has times only in seconds, so two saves can leave the version as it was.
                if tries and self._version() == version:
                    raise
        raise SavedWorkflowError(f"{self} was saved over each time that it was being loaded.")

    def _version(self) -> str:
        """Return a value that changes with each save."""
        fs, form = self._fs, self._form
        fs.invalidate_cache()
        if not is_file(fs, self._document):
            if form is WORKFLOW and exists(fs, f"{self._folder}/workflow.pkl"):
                raise SavedWorkflowError(f"{self} is NVTabular's pickle. Fit it again with nvtab.")
            raise PathNotFoundError(
                f"There is no saved {form.noun} in {self}: it has no {form.document}."
            )
        return fs.ukey(self._document)

    def _rebuilt(self, rebuild: Callable[[dict[str, Any]], T], body: dict[str, Any]) -> T:
        try:
            return rebuild(body)
        except (SavedWorkflowError, MissingExtraError, MemoryError):
            raise
        except Exception as error:
            if is_from_storage(error):
                raise
            raise SavedWorkflowError(
                f"The {self._form.noun} in {self} cannot be rebuilt: {error!r}. Was it edited or "
                "saved by a newer nvtab, or has a class in functions= changed?"
            ) from error

    def _body(self) -> dict[str, Any]:
        text = self._fs.cat_file(self._document)
        try:
            document = json.loads(text)
            version = document["format_version"]
            is_newer = document["format"] == self._form.name and version > self._form.version
            is_whole = is_newer or document["digest"] == _digest(document[self._form.noun])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self.damaged(f"{self._form.document} cannot be read ({error!r})") from None
        if is_newer:
            raise SavedWorkflowError(
                f"{self} was saved in format {version}, but this nvtab reads formats up to "
                f"{self._form.version}. Upgrade nvtab."
            )
        if not is_whole:
            raise self.damaged(f"{self._form.document} does not match its digest")
        return document[self._form.noun]

    def _table_path(self, name: str) -> str:
        path = f"{self._tables}/{name}"
        is_a_table = claims.TABLE_NAME.fullmatch(name)
        with from_storage(display(self._fs, path)):
            if is_a_table and is_file(self._fs, path):
                return path
        raise self.damaged(f"{self._form.tables}/{name} is missing")

    def sharded(
        self, saved: Sequence[Mapping[str, Any]], schema: pa.Schema, keys: Sequence[str]
    ) -> ShardedTable:
        """Return a table whose shards are read from this folder, and checked, when needed."""
        shards = [
            Shard(self._table_path(each["file"]), each["file"][:64], each["rows"], each["bytes"])
            for each in saved
        ]
        return ShardedTable(self._cached, shards, schema, keys)

    def table(self, name: str) -> pa.Table:
        path = self._table_path(name)
        try:
            with from_storage(display(self._fs, path)):
                data = self._cached.cat_file(path)
        except FileNotFoundError:
            raise self.damaged(f"{self._form.tables}/{name} is missing") from None
        if not name.startswith(hashlib.sha256(data).hexdigest()):
            raise self.damaged(f"{self._form.tables}/{name} does not match its digest")
        return pq.ParquetFile(pa.BufferReader(data)).read()

    def damaged(self, reason: str) -> SavedWorkflowError:
        return SavedWorkflowError(
            f"The saved {self._form.noun} in {self} is damaged: {reason}. Restore it, or "
            f"{self._form.remedy}."
        )


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
