"""JSON Lines files as a source: a fragment is a few megabytes of whole lines.

Any line may bring a new key or a wider type, so the schema takes a pass over all of them.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import PurePath

import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError, NvtabWarning
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.jsonl_lines import Kinds, Lines, whole_lines
from nvtab.io.formats.jsonl_types import Kind, Place, Types
from nvtab.io.formats.ranges import Range, RangeReader, survey_ranges
from nvtab.io.formats.text_file import TextFile
from nvtab.io.options import ReadOptions
from nvtab.io.schemas import MAX_COLUMNS, MAX_NESTING, check_shape
from nvtab.io.source import Decoder, FileSource, Fragment, Spread
from nvtab.schema import Schema

_FirstSeen = dict[Place, dict[Kind, Range]]


@dataclass(frozen=True)
class _Survey:
    rows: dict[Range, int]
    seen: _FirstSeen


@dataclass(frozen=True)
class _Handle:
    span: Range
    rows: int
    stored: pa.Schema


class JsonLinesSource(FileSource):
    title = "JSON Lines"
    is_parsed = True

    @cached_property
    def _surveys(self) -> list[_Survey]:
        surveys = for_each_file(self._survey, self.files)
        if all(map(_is_one_document, self.files, surveys)):
            _warn(
                f"{self.files[0]} is one JSON object, so it is read as one row. If that is right, "
                "name it .jsonl. If it holds a table, write that with one object on each line, as "
                "pandas' to_json(orient='records', lines=True) does."
            )
        return surveys

    def _loosely_typed(self) -> set[str]:
        """JSON has no times, and its writers differ on whether an id is in quotes."""
        loose = (c for c in self.schema if c.dtype == pa.string() or pa.types.is_integer(c.dtype))
        return super()._loosely_typed() | {column.name for column in loose if not column.is_list}

    def _survey(self, file: File) -> _Survey:
        def examine(span: Range, data: bytes) -> tuple[Range, int, Kinds]:
            return span, *Lines(span, data).survey(self.options.may_read)

        survey, text = _Survey({}, {}), TextFile.of(file, None)
        for span, rows, kinds in survey_ranges(text, whole_lines, examine, len(self.files)):
            if rows:
                survey.rows[span] = rows
            for place, kind in kinds:
                survey.seen.setdefault(place, {}).setdefault(kind, span)
            _check_limits(file, survey.seen)
        return survey

    def _own_types(self, survey: _Survey) -> dict[str, pa.DataType]:
        types = Types(survey.seen, partial(_locate, survey.seen), "Write its values alike")
        return {name: types.of(name, self.options.type_of(name)) for name in types.names}

    @cached_property
    def _stored(self) -> list[pa.Schema]:
        """Each file's columns. All files share a column's type, unless `dtypes=` settles it."""
        seen: _FirstSeen = {}
        for survey in self._surveys:
            for place, kinds in survey.seen.items():
                seen[place] = kinds | seen.get(place, {})
        own = list(map(self._own_types, self._surveys))
        types = Types(seen, partial(_locate, seen), "To read both as one type, pass dtypes=")
        shared = {n: types.of(n) for n in types.names if self.options.type_of(n) is None}
        _warn_of_times_as_text(self.options, shared)
        schemas = []
        for file, survey, columns in zip(self.files, self._surveys, own, strict=True):
            fields = {name: shared.get(name, dtype) for name, dtype in columns.items()}
            # A file with no rows lacks no column.
            schemas.append(pa.schema(fields if survey.rows else dict.fromkeys(types.names, "null")))
            check_shape(schemas[-1], file)
        return schemas

    def stored_schemas(self) -> Sequence[Schema]:
        return [Schema.from_arrow(each) for each in self._stored]

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        fragments, width = [], sum(_width(column.arrow_type) for column in self.schema)
        for file, survey, stored in zip(self.files, self._surveys, self._stored, strict=True):
            for span, rows in survey.rows.items():
                nbytes = max(span.stop - span.start, 8 * rows * width)
                handle = _Handle(span, rows, stored)
                fragments.append(Fragment(handle, rows, nbytes, file, span.follows))
        return fragments

    def decoder(self, names: Sequence[str]) -> Decoder:
        return _JsonDecoder(frozenset(names))


@dataclass
class _JsonDecoder(RangeReader):
    names: frozenset[str]

    def read(self, handle: _Handle, max_rows: int, backend: Backend) -> Iterator[Batch]:
        span = handle.span
        schema = pa.schema(field for field in handle.stored if field.name in self.names)
        lines = Lines(span, self.read_range(span.text, span.start, span.stop))
        for table in lines.tables(schema, handle.rows, sum(map(_width, schema.types))):
            columns = {name: backend.from_arrow(table[name]) for name in schema.names}
            yield Batch(columns, len(table), backend, origin=str(span.text))


def _width(dtype: pa.DataType) -> int:
    return 1 + sum(_width(dtype.field(i).type) for i in range(dtype.num_fields))


def _locate(seen: _FirstSeen, place: Place, kind: Kind) -> str:
    span = seen[place][kind]
    with closing(RangeReader()) as reader:
        return Lines(span, reader.read_range(span.text, span.start, span.stop)).locate(place, kind)


def _check_limits(file: File, seen: _FirstSeen) -> None:
    if len(seen) > MAX_COLUMNS:
        raise DataError(
            f"{file} has more than {MAX_COLUMNS:,} distinct keys, which is the limit. The last is "
            f"in {next(reversed(seen))[0]!r}. Choose the columns to read with columns=."
        )
    if len(deepest := max(seen, key=len, default=())) > MAX_NESTING + 1:
        raise DataError(f"{deepest[0]!r} in {file} nests more than {MAX_NESTING} levels deep.")


def _is_one_document(file: File, survey: _Survey) -> bool:
    """A whole table in one object, as pandas writes by default, is also one valid row."""
    columns = [kinds.keys() for place, kinds in survey.seen.items() if len(place) == 1]
    is_nested = any(kinds & {Kind.OBJECT, Kind.ARRAY} for kinds in columns)
    return is_nested and sum(survey.rows.values()) == 1 and ".json" in PurePath(file.name).suffixes


def _warn_of_times_as_text(options: ReadOptions, types: Mapping[str, pa.DataType]) -> None:
    """As text, "2024-01-01T10:00" comes after "2024-01-01 12:00"."""
    alternatives = options.row_filter.alternatives if options.row_filter else None
    for name, _, value in chain.from_iterable(alternatives or ()):
        is_time = isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[ T]\d", value)
        if is_time and types.get(name) == pa.string():
            _warn(
                f"{name!r} is text in JSON, so the filter compares it as text. To compare times, "
                f"pass dtypes={{{name!r}: 'datetime64[us]'}}."
            )


def _warn(message: str) -> None:
    warnings.warn(message, NvtabWarning, stacklevel=3)
