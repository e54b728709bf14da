"""Columns that are kept in folder names, as in `day=3/country=NO/`."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

import pyarrow as pa

from nvtab.errors import DataError
from nvtab.io.files import File
from nvtab.schema import ColumnSchema, Schema

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def folder_for(values: Mapping[str, str | None]) -> str:
    def spelt(value: str | None) -> str:
        if value == _NULL:
            raise DataError(f"{_NULL!r} stands for null in a folder name, so it cannot be a key.")
        return _NULL if value is None else quote(value, safe="")

    def visible(name: str) -> str:
        """Other readers would take `_day=3` for a side folder and skip its rows."""
        return re.sub(r"^[_.]", lambda first: f"%{ord(first[0]):X}", quote(name, safe=""))

    return "/".join(f"{visible(name)}={spelt(value)}" for name, value in values.items())


def with_outer_keys(files: Sequence[File]) -> list[File]:
    """Let paths that are listed one by one keep the hive folders in which they differ."""
    common = posixpath.commonpath([f"/{file.root}" for file in files]).strip("/")
    return [replace(f, outer_folders=f.root.strip("/")[len(common) :]) for f in files]


def keys_of(file: File) -> dict[str, str | None]:
    if file.keys is not None:
        return dict(file.keys)
    folders = f"{file.outer_folders}/{file.relative_path}".split("/")[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def with_keys(
    stored: Sequence[tuple[File, Schema]], adjust: Callable[[Schema], Schema]
) -> list[tuple[File, Schema]]:
    """Return each file's schema, followed by the keys that it lacks, and then adjusted.

    Files that share a schema and the names of their keys share the result.
    """
    keys = _key_schema([file for file, _ in stored])
    known: dict[tuple[int, tuple[str, ...]], Schema] = {}
    schemas = []
    for file, schema in stored:
        names = tuple(name for name in keys_of(file) if name not in schema)
        if (id(schema), names) not in known:
            known[id(schema), names] = adjust(Schema([*schema, *keys.select_by_name(names)]))
        schemas.append((file, known[id(schema), names]))
    return schemas


def _key_schema(files: Sequence[File]) -> Schema:
    """Return the keys: as integers where every folder spells one plainly, and otherwise as text."""
    values: dict[str, set[str]] = {}
    for file in files:
        for name, value in keys_of(file).items():
            values.setdefault(name, set()).update([] if value is None else [value])
    return Schema(
        ColumnSchema(name, pa.int64() if all(map(_is_int64, seen)) else pa.string())
        for name, seen in values.items()
    )


def _is_int64(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63


def key_values(file: File, columns: Iterable[ColumnSchema]) -> dict[str, pa.Scalar]:
    """Return the file's value for each of these columns that its folders name."""
    texts = keys_of(file)
    try:
        return {
            column.name: pa.scalar(texts[column.name], pa.string()).cast(column.dtype)
            for column in columns
            if column.name in texts
        }
    except pa.ArrowException as error:
        raise DataError(f"The folder names of {file} do not suit their columns: {error}") from None
