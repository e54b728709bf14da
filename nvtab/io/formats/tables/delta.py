"""A version of a Delta Lake table, through deltalake."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nvtab.deferred import pc
from nvtab.errors import ArgumentError
from nvtab.extras import needing
from nvtab.io.failures import from_storage
from nvtab.io.formats.tables.source import (
    FIELD_ID,
    Snapshot,
    data_files,
    in_mid_sentence,
    naming,
    unsupported,
)
from nvtab.io.scratch import Scratch
from nvtab.io.sizes import as_count
from nvtab.io.storage import Info, display, files_below, in_threads, is_local

# Any other feature might change what the files mean. Deletion vectors are looked for by file.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_MAPPING = b"delta.columnMapping."


def location_of(table: Any) -> str:
    return unquote(table.table_uri)


def snapshot(fs: Any, root: str, version: Any) -> Snapshot:
    title = f"The Delta Lake table {display(fs, root)}"
    with needing("delta", f"Reading {in_mid_sentence(title)}"):
        import deltalake

    wanted = None if version is None else as_count("version", version, 0)
    with _local_log(fs, root) as folder, naming(title):
        table = deltalake.DeltaTable(folder)
        if wanted is not None:
            if wanted > table.version():
                raise ArgumentError(
                    f"{title} has no version {wanted}; its last is {table.version()}."
                )
            table = deltalake.DeltaTable(folder, version=wanted)
        if unknown := sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES):
            raise unsupported(title, f"the feature {unknown[0]}", "Export it to parquet first.")
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        schema, adds = pa.schema(table.schema().to_arrow()), pa.table(table.get_add_actions())
        if "deletion_vector" in adds.column_names and adds["deletion_vector"].null_count < len(
            adds
        ):
            remedy = "Apply them first, as with REORG TABLE ... APPLY (PURGE)."
            raise unsupported(title, "deletion vectors", remedy)
        files = data_files(fs, root, _listed(adds, root))
    if mapping == "none":
        return Snapshot(title, pa.schema(map(pa.Field.remove_metadata, schema)), files)
    aliases = {each.name: [each.metadata[_MAPPING + b"physicalName"].decode()] for each in schema}
    problems = {each.name: "column mapping within a struct" for each in schema if _has_struct(each)}
    ids = (each.with_metadata({FIELD_ID: each.metadata[_MAPPING + b"id"]}) for each in schema)
    fields = ids if mapping == "id" else map(pa.Field.remove_metadata, schema)
    return Snapshot(title, pa.schema(fields), files, aliases, problems)


@contextlib.contextmanager
def _local_log(fs: Any, root: str) -> Iterator[str]:
    """deltalake has storage options of its own, so it gets a copy of a remote table's log."""
    if is_local(fs):
        yield root
        return
    scratch, log = Scratch(), f"{root}/_delta_log"

    def copy(info: Info) -> None:
        path = scratch.place[1] + info["name"][len(root) :]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        fs.get_file(info["name"], path)

    try:
        with from_storage(display(fs, log)):
            in_threads(fs, copy, files_below(fs, log))
        yield scratch.place[1]
    finally:
        scratch.remove()


def _listed(adds: pa.Table, root: str) -> list[tuple[str, dict[str, pa.Scalar]]]:
    """Return each file's path and partition values, the oldest file first."""
    adds = adds.take(
        pc.sort_indices(adds, [("modification_time", "ascending"), ("path", "ascending")])
    )
    paths = [unquote(path) for path in adds["path"].to_pylist()]
    values = adds["partition"] if "partition" in adds.column_names else [{}] * len(adds)
    return [
        (path if path.startswith("/") or ":/" in path else f"{root}/{path}", dict(each.items()))
        for path, each in zip(paths, values, strict=True)
    ]


def _has_struct(column: pa.Field) -> bool:
    dtype = column.type
    children = (
        [dtype.key_field, dtype.item_field]
        if pa.types.is_map(dtype)
        else map(dtype.field, range(dtype.num_fields))
    )
    return pa.types.is_struct(dtype) or any(map(_has_struct, children))
