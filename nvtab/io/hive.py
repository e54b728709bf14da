"""Columns that are kept in folder names, as in `day=3/country=NO/`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from nvtab.errors import DataError
from nvtab.io.files import File
from nvtab.schema import ColumnSchema, Schema

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_for(values: Mapping[str, str | None]) -> str:
    def spelt(value: str | None) -> str:
        if value == _NULL:
            raise DataError(f"{_NULL!r} stands for null in a folder name, so it cannot be a key.")
        return _NULL if value is None else quote(value, safe="")

    return "/".join(f"{quote(name, safe='')}={spelt(value)}" for name, value in values.items())


def keys_of(file: File) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.relative_path.split("/")[:-1] if "=" in folder)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def key_schema(files: Sequence[File]) -> Schema:
    """Integers where every folder spells one plainly, and otherwise text."""
    values: dict[str, set[str]] = {}
    for file in files:
        for name, value in keys_of(file).items():
            values.setdefault(name, set()).update([] if value is None else [value])
    return Schema(
        ColumnSchema(name, pa.int64() if all(map(_INTEGER.fullmatch, seen)) else pa.string())
        for name, seen in values.items()
    )


def key_values(file: File, schema: Schema) -> dict[str, Any]:
    """The file's keys that the schema has, as Arrow scalars of its types."""
    try:
        texts = {name: text for name, text in keys_of(file).items() if name in schema}
        return {n: pa.scalar(t, pa.string()).cast(schema[n].dtype) for n, t in texts.items()}
    except pa.ArrowException as error:
        raise DataError(f"The folder names of {file} do not suit their columns: {error}") from None


def key_columns(values: Mapping[str, Any], size: int) -> dict[str, pa.Array]:
    return {name: pa.repeat(value, size) for name, value in values.items()}
