"""The limits on a file's schema, and one schema for files that differ."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes, logical_types
from nvtab.errors import DataError, NvtabWarning
from nvtab.io.files import File
from nvtab.schema import ColumnSchema, Schema, have_other_extensions

MAX_COLUMNS = 50_000
MAX_NESTING = 32
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def check_shape(schema: pa.Schema, file: File | str) -> None:
    if len(schema) > MAX_COLUMNS:
        raise DataError(f"{file} has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}.")
    if len(set(schema.names)) < len(schema):
        twice = Counter(schema.names).most_common(1)[0][0]
        raise DataError(f"{file} has two columns named {twice!r}.")
    for column in schema:
        level = [column.type]
        for _ in range(MAX_NESTING + 1):
            for zone in filter(None, (getattr(dtype, "tz", None) for dtype in level)):
                if not dtypes.is_zone(zone):
                    raise DataError(
                        f"{column.name!r} in {file} has the unknown time zone {zone!r}."
                    )
            level = [dtype.field(i).type for dtype in level for i in range(dtype.num_fields)]
            if not level:
                break
        else:
            raise DataError(f"{column.name!r} in {file} nests more than {MAX_NESTING} levels deep.")


def unify_schemas(schemas: Sequence[tuple[File, Schema]]) -> Schema:
    """Return a schema that holds every file's values, with columns in order of appearance."""
    distinct: dict[int, tuple[File, Schema]] = {}
    for file, schema in schemas:
        distinct.setdefault(id(schema), (file, schema))
    merged: dict[str, tuple[File, ColumnSchema]] = {}
    for file, schema in distinct.values():
        for column in schema:
            first, known = merged.setdefault(column.name, (file, column))
            if known != column:
                both = unify_columns(known, first, column, file)
                merged[column.name] = (file if pa.types.is_null(known.dtype) else first, both)
    for name, (first, column) in merged.items():
        if lacking := next((f for f, schema in distinct.values() if name not in schema), None):
            message = f"{first} has a column {name!r} that {lacking} lacks. It is null there."
            if not UNNAMED_INDEX.fullmatch(name):
                warnings.warn(message, NvtabWarning, stacklevel=2)
            merged[name] = (first, replace(column, nullable=True))
    return Schema(column for _, column in merged.values())


def unify_columns(
    left: ColumnSchema, one: File | str, right: ColumnSchema, other: File | str, advice: str = ""
) -> ColumnSchema:
    """Return a column for the values of both. By default, errors advise on reading files."""
    dtype = dtypes.unify(left.arrow_type, right.arrow_type)
    if dtype is None or have_other_extensions(left, right):
        retyping = f"To read both as one type, pass dtypes={{{left.name!r}: ...}}; or leave"
        leave = "Leave" if left._extension or right._extension else retyping
        raise DataError(
            f"Column {left.name!r} is {left._type_name} in {one}, but {right._type_name} in "
            f"{other}. {advice or f'{leave} the column out with columns=.'}"
        )
    shared = {k: v for k, v in left.properties.items() if right.properties.get(k, ()) == v}
    if dtype in (left.arrow_type, right.arrow_type):
        shared |= _shared_meaning(left, one, right, other)
    fixed = left.list_length is not None and left.list_length == right.list_length
    tags, nullable = left.tags | right.tags, left.nullable or right.nullable
    return ColumnSchema(left.name, dtype, tags, shared, is_ragged=not fixed, nullable=nullable)


def _shared_meaning(
    left: ColumnSchema, one: File | str, right: ColumnSchema, other: File | str
) -> dict[str, Any]:
    """Return what either file says that the values mean. One may know fewer categories."""
    meaning = logical_types.kept({**right.properties, **left.properties})
    fewer, more = sorted(
        (c.properties.get(logical_types.CATEGORIES, []) for c in (left, right)), key=len
    )
    known = set(fewer)
    if [each for each in more if each in known] == fewer:
        return meaning | ({logical_types.CATEGORIES: more} if more else {})
    message = (
        f"Column {left.name!r} has other ordered categories in {one} than in {other}, so it is "
        "read as plain values, which sort alphabetically."
    )
    warnings.warn(message, NvtabWarning, stacklevel=2)
    return {}
