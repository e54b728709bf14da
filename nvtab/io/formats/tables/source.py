"""One version of a table as a source: its parquet files, in the table's own columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from nvtab.errors import DataError, PathNotFoundError
from nvtab.io.failures import from_storage, raise_unless_damage
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.parquet.footers import Footer
from nvtab.io.formats.parquet.source import ParquetSource
from nvtab.io.options import ReadOptions
from nvtab.io.schemas import check_shape
from nvtab.io.storage import display
from nvtab.schema import Schema

FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Snapshot:
    """A table's columns and files at one version.

    Attributes:
        title: What messages call the table.
        schema: Its fields have a FIELD_ID if that is what finds them in the files.
        aliases: The names under which a file with no ids stores a column, if not under its own.
        problems: Why some columns cannot be read.
    """

    title: str
    schema: pa.Schema
    files: Sequence[File]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)


def data_files(
    fs: Any, root: str, listed: Sequence[tuple[str, Mapping[str, pa.Scalar]]]
) -> list[File]:
    """Return the files at these paths, each with the values that the log gives for its rows."""

    def found(file: File) -> File:
        try:
            with from_storage(file):
                known = File.from_info(fs, fs.info(file.path), root)
        except FileNotFoundError:
            raise PathNotFoundError(
                f"{file} belongs to this version of the table {display(fs, root)}, but is gone. "
                "Were old versions vacuumed or expired, or was the table moved?"
            ) from None
        return replace(known, folder_was_given=True, keys=file.keys)

    def spelt(values: Mapping[str, pa.Scalar]) -> tuple[tuple[str, str | None], ...]:
        return tuple((name, value.cast(pa.string()).as_py()) for name, value in values.items())

    return for_each_file(found, [File(fs, p, 0, None, root, keys=spelt(v)) for p, v in listed])


@contextmanager
def naming(title: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # both libraries raise errors of many kinds
        raise_unless_damage(error)
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"{title} cannot be read: {reason}") from None


def in_mid_sentence(title: str) -> str:
    return title[0].lower() + title[1:]


def unsupported(title: str, feature: str, remedy: str) -> DataError:
    return DataError(f"{title} uses {feature}, which nvtab cannot read. {remedy}")


class TableSource(ParquetSource):
    def __init__(
        self, snapshot: Snapshot, options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(snapshot.files, options, format_options)
        check_shape(snapshot.schema, snapshot.title)
        self._snapshot = snapshot
        for name in filter(options.may_read, snapshot.problems):
            raise self._unreadable(name, snapshot.problems[name])

    @cached_property
    def schema(self) -> Schema:
        return self.options.retyped(Schema.from_arrow(self._snapshot.schema))

    def _loosely_typed(self) -> set[str]:
        return set()  # the table gives their types

    def _stored_names(self, footer: Footer) -> Mapping[str, str]:
        """A column may have been renamed, or dropped and added again, since the file's time."""
        by_name = {each.name: each for each in footer.arrow_schema}
        by_id = {_id_of(each): each for each in footer.arrow_schema if _id_of(each)}
        names = {}
        for column in (each for each in self._snapshot.schema if each.name in self.schema):
            if by_id and _id_of(column):
                stored = by_id.get(_id_of(column))
            else:
                aliases = self._snapshot.aliases.get(column.name, [column.name])
                stored = next((by_name[name] for name in aliases if name in by_name), None)
            if stored is not None:
                ours, theirs = _inner_names(column), _inner_names(stored)
                if any(ours.get(key, value) != value for key, value in theirs.items()):
                    raise self._unreadable(column.name, "renamed fields within a struct")
                names[column.name] = stored.name
        return names

    def _unreadable(self, name: str, feature: str) -> DataError:
        title = f"Column {name!r} of {in_mid_sentence(self._snapshot.title)}"
        return unsupported(title, feature, "Leave it out with columns=.")


def _id_of(column: pa.Field) -> bytes | None:
    return (column.metadata or {}).get(FIELD_ID)


def _inner_names(column: pa.Field, path: str = "") -> dict[Any, Any]:
    """Return the path of each field id within structs, and the id of each path."""
    found: dict[Any, Any] = {}
    for child in map(column.type.field, range(column.type.num_fields)):
        is_named = pa.types.is_struct(column.type)
        own = f"{path}.{child.name}" if is_named else path
        if is_named and _id_of(child):
            found |= {_id_of(child): own, own: _id_of(child)}
        found |= _inner_names(child, own)
    return found
