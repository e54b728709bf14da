"""A snapshot of an Iceberg table, through pyiceberg."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.errors import ArgumentError, DataError
from nvtab.extras import needing
from nvtab.io.formats.tables.source import (
    Snapshot,
    data_files,
    in_mid_sentence,
    naming,
    unsupported,
)
from nvtab.io.storage import display
from nvtab.io.table_folders import ICEBERG_METADATA


def snapshot(fs: Any, root: str, version: Any, metadata_path: str | None = None) -> Snapshot:
    title = f"The Iceberg table {display(fs, root)}"
    with needing("iceberg", f"Reading {in_mid_sentence(title)}"):
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.serializers import FromInputFile

    io = _InputFiles(fs)
    with naming(title):
        path = metadata_path or _latest_metadata(fs, root, title)
        metadata = FromInputFile.table_metadata(io.new_input(path))
        chosen, schema = _chosen(metadata, version, title)
        arrow = schema_to_pyarrow(schema)
        listed = list(_listed(chosen, metadata, schema, arrow, io, title)) if chosen else []
        files = data_files(fs, root, listed)
        mapped = {each.field_id: each.names for each in metadata.name_mapping() or ()}
    aliases = {
        each.name: mapped[each.field_id] for each in schema.fields if each.field_id in mapped
    }
    defaults = (each.name for each in schema.fields if each.initial_default is not None)
    return Snapshot(title, arrow, files, aliases, dict.fromkeys(defaults, "a default value"))


class _InputFiles:
    """As much of pyiceberg's FileIO as reading takes, on the Dataset's own file system."""

    def __init__(self, fs: Any) -> None:
        self._fs = fs

    def new_input(self, location: str) -> Any:
        from pyiceberg.io.fsspec import FsspecInputFile

        return FsspecInputFile(location, self._fs)


def _latest_metadata(fs: Any, root: str, title: str) -> str:
    """Only a catalog knows the current file for certain. Each commit numbers a new one."""
    by_number: dict[int, list[str]] = {}
    for path in fs.ls(f"{root}/metadata", detail=False):
        if re.search(ICEBERG_METADATA, path):
            number = re.match(r"v?(\d+)[-.]", posixpath.basename(path))
            by_number.setdefault(int(number[1]) if number else -1, []).append(path)
    latest = by_number[max(by_number)]
    # Two first files mean that a table was dropped, and another made in its folder.
    if len(latest) > 1 or len(by_number.get(0, ())) > 1:
        raise DataError(
            f"{title} has metadata files of which several may be the current one. Pass the path "
            "of the right one, or the table as its catalog loads it."
        )
    return latest[0]


def _chosen(metadata: Any, version: Any, title: str) -> tuple[Any, Any]:
    """Return a snapshot, or None for a table that has none yet, and its schema."""
    if version is None:
        return metadata.current_snapshot(), metadata.schema()
    version = str(version) if str(version) in metadata.refs else version
    is_name = isinstance(version, str)
    chosen = metadata.snapshot_by_name(version) if is_name else metadata.snapshot_by_id(version)
    if chosen is None:
        latest = [each.snapshot_id for each in metadata.snapshots[-5:]]
        raise ArgumentError(
            f"{title} has no snapshot {version!r}. For version=, its latest ids are {latest}, and "
            f"its branches and tags {sorted(metadata.refs)}."
        )
    is_branch = is_name and metadata.refs[version].snapshot_ref_type.value == "branch"
    own = None if is_branch else metadata.schema_by_id(chosen.schema_id)
    return chosen, own or metadata.schema()


def _listed(
    chosen: Any, metadata: Any, schema: Any, arrow: pa.Schema, io: Any, title: str
) -> Iterator[tuple[str, dict[str, pa.Scalar]]]:
    """Yield each file's path and its values of identity partitions, the oldest file first."""
    from pyiceberg.manifest import DataFileContent, FileFormat

    names, specs = {each.field_id: each.name for each in schema.fields}, metadata.specs()
    entries = [
        (entry, specs[manifest.partition_spec_id])
        for manifest in reversed(chosen.manifests(io))
        for entry in manifest.fetch_manifest_entry(io)
    ]
    for entry, spec in sorted(entries, key=lambda pair: pair[0].sequence_number or 0):
        file = entry.data_file
        if file.content != DataFileContent.DATA:
            remedy = "Apply them first, as with the procedure rewrite_data_files."
            raise unsupported(title, "delete files", remedy)
        if file.file_format != FileFormat.PARQUET:
            raise unsupported(title, f"{file.file_format.name} files", "Rewrite them as parquet.")
        values = {}
        for place, each in enumerate(spec.fields):
            if str(each.transform) == "identity" and each.source_id in names:
                dtype = dtypes.canonical(arrow.field(names[each.source_id]).type)
                if dtype != pa.binary():  # which has no spelling; writers store it in the files
                    values[names[each.source_id]] = pa.scalar(file.partition[place], dtype)
        yield file.file_path, values
