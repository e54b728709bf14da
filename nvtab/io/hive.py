"""Columns that are kept in folder names, as in `day=3/country=NO/`."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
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
    """Paths that are listed one by one keep the hive folders in which they differ."""
    common = posixpath.commonpath([f"/{file.root}" for file in files]).strip("/")
    return [replace(f, outer_folders=f.root.strip("/")[len(common) :]) for f in files]


def keys_of(file: File) -> dict[str, str | None]:
    folders = f"{file.outer_folders}/{file.relative_path}".split("/")[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def key_schema(files: Sequence[File]) -> Schema:
    """Integers where every folder spells one plainly, and otherwise text."""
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


def key_values(file: File, schema: Schema) -> dict[str, Any]:
    """The file's keys that the schema has, as Arrow scalars of its types."""
    try:
        texts = {name: text for name, text in keys_of(file).items() if name in schema}
        return {n: pa.scalar(t, pa.string()).cast(schema[n].dtype) for n, t in texts.items()}
    except pa.ArrowException as error:
        raise DataError(f"The folder names of {file} do not suit their columns: {error}") from None


def key_columns(values: Mapping[str, Any], size: int) -> dict[str, pa.Array]:
    return {name: pa.repeat(value, size) for name, value in values.items()}
