"""CSV files as a source: a unit is a few megabytes of whole rows.

A quick survey finds where rows end, so quoted newlines are safe and row counts are exact.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column
from nvtab.errors import ColumnError, DataError, NvtabWarning
from nvtab.io import hive
from nvtab.io.choices import Choices
from nvtab.io.csv import cells
from nvtab.io.csv.cells import Spelling
from nvtab.io.csv.footer import refuse_totals
from nvtab.io.csv.inference import TEXT, infer
from nvtab.io.csv.layout import find_layout, match_key
from nvtab.io.csv.options import CsvOptions
from nvtab.io.csv.rows import Layout, Stretch, parse, stretches
from nvtab.io.csv.sampling import cleaned, sample
from nvtab.io.csv.text_file import Stream, TextFile
from nvtab.io.files import File, fingerprint, for_each_file
from nvtab.io.source import Reader, Source, Spread, Unit, unify_schemas
from nvtab.schema import ColumnSchema, Schema


@dataclass(frozen=True)
class _Sheet:
    """One file: its layout, and the spelling of the columns that may be read, by their place."""

    layout: Layout
    spellings: Mapping[int, Spelling]
    saw_all: bool


@dataclass(frozen=True)
class _Piece:
    sheet: _Sheet
    start: int
    stop: int
    rows: int
    is_plain: bool  # it is UTF-8 and has no rows to skip, so the parser can take it as it is


class CsvSource(Source):
    def __init__(self, files: Sequence[File], choices: Choices, options: Mapping[str, Any]) -> None:
        self.files = files
        self._choices = choices
        self._options = CsvOptions.parse(options)
        self._expected_names: Collection[str] = ()
        self._fitted = Schema()
        self._found: dict[str, Any] = {}  # what the files show, shared with `expecting`'s copies

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        source = copy.copy(self)
        source.__dict__.pop("_sheets", None)
        source._expected_names, source._fitted = [*names, *fitted.column_names], fitted
        return source

    @property
    def schema(self) -> Schema:
        return self._sheets[1]

    def _examine(self, file: File) -> _Sheet:
        choices, options = self._choices, self._options
        layout = find_layout(TextFile.of(file, options.encoding), options)
        chosen = _respelling([*choices.types, *(choices.columns or ())], layout.names)
        names = {i: chosen.get(n, n) for i, n in enumerate(layout.names) if n is not None}
        wanted = choices.retyped(Schema(names.values()))
        places = [place for place, name in names.items() if name in wanted]
        columns, saw_all = sample(layout, places, options)
        asked = {
            n: choices.type_of(n) for n in wanted.column_names if choices.type_of(n) is not None
        }
        asked = {name: pa.string() if choices.is_hex(name) else t for name, t in asked.items()}
        samples = dict(zip(wanted.column_names, columns, strict=True))
        found = infer(samples, asked, layout.separator, options)
        layout = replace(layout, names=tuple(map(names.get, range(len(layout.names)))))
        return _Sheet(layout, {place: found[names[place]] for place in places}, saw_all)

    @cached_property
    def _sheets(self) -> tuple[list[_Sheet], Schema]:
        """The files with one name and one type for each column, and the schema of those."""
        if "sheets" not in self._found:
            self._found["sheets"] = for_each_file(self._examine, self.files)
        known, sheets = dict.fromkeys(self._expected_names), []
        for sheet in self._found["sheets"]:
            respelt = _respelling(known, sheet.layout.names)
            names = tuple(respelt.get(name, name) for name in sheet.layout.names)
            known.update(dict.fromkeys(filter(None, names)))
            sheets.append(replace(sheet, layout=replace(sheet.layout, names=names)))
        by_name: dict[Any, list[tuple[_Sheet, Spelling]]] = {}
        for sheet in sheets:
            for place, spelling in sheet.spellings.items():
                by_name.setdefault(sheet.layout.names[place], []).append((sheet, spelling))
        settled = {name: self._settle(name, found) for name, found in by_name.items()}
        keys, schemas = hive.key_schema(self.files), []
        for index, sheet in enumerate(sheets):
            names = sheet.layout.names
            spellings = {i: _agree(s, *settled[names[i]]) for i, s in sheet.spellings.items()}
            sheets[index], file = replace(sheet, spellings=spellings), sheet.layout.text.file
            own = [ColumnSchema(str(names[i]), spelling.dtype) for i, spelling in spellings.items()]
            own += [keys[name] for name in hive.keys_of(file) if name not in names]
            schemas.append((file, self._choices.retyped(Schema(own))))
        return sheets, unify_schemas(schemas)

    def _settle(
        self, name: str, found: Sequence[tuple[_Sheet, Spelling]]
    ) -> tuple[Any, list[Spelling]]:
        """A column's type over all files, and the spellings of it that are beyond doubt."""
        spellings = [spelling for _, spelling in found]
        dtype = reduce(_unify, (spelling.dtype for spelling in spellings))
        if pa.types.is_null(dtype) and not all(sheet.saw_all for sheet, _ in found):
            dtype = pa.string()
        if name in self._fitted and spellings[0].is_inferred:
            fitted = self._fitted[name]
            is_unlike = dtypes.family(fitted.dtype) not in (dtypes.family(dtype), "nulls")
            dtype = fitted.dtype if is_unlike and not fitted.is_list else dtype
        return dtype, [s for s in spellings if not s.doubt and s.dtype == dtype]

    def units(self, spread: Spread) -> Sequence[Unit]:
        sheets = self._sheets[0]
        if "surveys" not in self._found:
            survey = partial(_survey, may_have_totals=self._options.skipfooter is None)
            self._found["surveys"] = spread(survey, [sheet.layout for sheet in sheets])
        units = []
        for sheet, pieces in zip(sheets, self._found["surveys"], strict=True):
            layout, count = sheet.layout, len(sheet.spellings)
            texts = sum(dtypes.family(s.dtype) == "text" for s in sheet.spellings.values())
            for index, (start, stop, rows, is_plain) in enumerate(pieces):
                nbytes = 8 * rows * count + (stop - start) * texts // len(layout.names)
                piece = _Piece(sheet, start, stop, rows, is_plain)
                units.append(Unit(piece, rows, nbytes, index > 0 and not layout.text.can_seek))
        return units

    def reader(self, names: Sequence[str]) -> Reader:
        for sheet in self._sheets[0]:
            for place, spelling in sheet.spellings.items():
                if spelling.doubt and (name := sheet.layout.names[place]) in names:
                    raise DataError(
                        f"{sheet.layout.text}, column {name!r}: {spelling.doubt}, or read it as "
                        f"text with dtypes={{{name!r}: 'str'}}."
                    )
        self._remark_on(names)
        return _CsvReader(self.schema.select_by_name(names), self._choices, self._options)

    def _remark_on(self, names: Sequence[str]) -> None:
        """Warn, once, of the columns that a few cells keep from being numbers."""
        told = self._found.setdefault("remarked", set())
        for sheet in self._sheets[0]:
            for place, spelling in sheet.spellings.items():
                name = sheet.layout.names[place]
                if (
                    spelling.odd_cell
                    and name in names
                    and name not in {*told, *self._fitted.column_names}
                ):
                    told.add(name)
                    message = (
                        f"{sheet.layout.text}, column {name!r} is read as text, because "
                        f"{spelling.odd_cell!r} stands among its numbers. Pass na_values= if that "
                        f"means null, or dtypes={{{name!r}: 'str'}} if text is right."
                    )
                    warnings.warn(message, NvtabWarning, stacklevel=2)

    def fingerprint(self) -> str:
        skipped = (self._options.skiprows, self._options.skipfooter or 0, self._options.header)
        return fingerprint(self.files, [skipped, *map(hive.keys_of, self.files)])


def _respelling(known: Collection[str], names: Sequence[str | None]) -> dict[Any, str]:
    """The header names that differ from a known name, which the file lacks, in case or spaces."""
    wanted: dict[str, list[str]] = {}
    for name in set(known) - set(names):
        wanted.setdefault(match_key(name), []).append(name)
    offered: dict[str, list[str]] = {}
    for other in set(names) - set(known) - {None}:
        offered.setdefault(match_key(str(other)), []).append(str(other))
    pairs = ((offered[key], wanted[key]) for key in wanted.keys() & offered.keys())
    return {ours[0]: theirs[0] for ours, theirs in pairs if len(ours) == len(theirs) == 1}


def _unify(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Text holds whatever the files cannot agree on."""
    if {left, right} == {pa.int64(), pa.uint64()}:
        return pa.uint64()
    mixes_booleans = pa.bool_() in (left, right) and not {left, right} <= {pa.bool_(), pa.null()}
    unified = None if mixes_booleans else dtypes.unify(left, right)
    return pa.string() if unified is None else unified


def _agree(spelling: Spelling, dtype: pa.DataType, certain: Sequence[Spelling]) -> Spelling:
    if dtypes.family(dtype) == "text":
        return replace(TEXT, dtype=dtype, odd_cell=spelling.odd_cell)
    formats = {each.time_format for each in certain}
    # Another file, with a day above 12, may show in which order this one writes its dates.
    is_shown = len(formats) == 1 and sorted(spelling.time_format) == sorted(*formats)
    if spelling.doubt and is_shown and dtypes.family(dtype) == "times":
        return certain[0]
    return replace(spelling, dtype=dtype)


def _survey(layout: Layout, may_have_totals: bool) -> list[tuple[int, int, int, bool]]:
    found, encodings, last = [], set(), None
    for stretch in stretches(layout):
        last = stretch if stretch.rows else last
        encoding = layout.text.encoding_of(stretch.data)
        encodings |= {encoding} - {None}
        is_checked = encoding is None or (encoding == "utf-8" and layout.text.encoding != "utf-8")
        is_plain = is_checked and stretch.rows == len(stretch.ends)
        found.append((stretch.start, stretch.start + len(stretch.data), stretch.rows, is_plain))
    if len(encodings) > 1:
        raise layout.text.wrong_encoding()
    if may_have_totals and last is not None:
        refuse_totals(last)
    return found


@dataclass
class _CsvReader:
    wanted: Schema
    choices: Choices
    options: CsvOptions
    stream: Stream | None = None

    def read(self, handle: _Piece, max_rows: int, backend: Backend) -> Iterator[Batch]:
        layout, data = handle.sheet.layout, self._bytes(handle)
        places = [i for i, name in enumerate(layout.names) if name is None or name in self.wanted]

        def stretch() -> Stretch:
            return Stretch.of(layout, handle.start, data, is_last=True)

        def where(row: int) -> str:
            return stretch().where(row)

        texts = (
            parse(layout, data, places, handle.rows, where)
            if handle.is_plain
            else stretch().cells(places)
        )
        keys = hive.key_columns(hive.key_values(layout.text.file, self.wanted), handle.rows)
        columns = {name: backend.from_arrow(array) for name, array in keys.items()}
        for place, raw in zip(places, texts, strict=True):
            name, text = layout.names[place], cleaned(raw, layout, self.options)
            spelling = handle.sheet.spellings.get(place, Spelling(pa.null()))
            try:
                column = self._column(name, text, spelling, backend)
            except cells.BadCell as bad:
                problem = self._problem(name, spelling)
                raise DataError(f"{where(bad.row)}: {text[bad.row].as_py()!r} {problem}") from None
            columns.update({name: column} if name else {})
        yield Batch(columns, handle.rows, backend, origin=str(layout.text))

    def _column(
        self, name: str | None, text: pa.Array, spelling: Spelling, backend: Backend
    ) -> Column:
        if name is None or not self.choices.is_hex(name):
            return backend.from_arrow(cells.convert(text, spelling))
        try:
            return backend.parse_hex(backend.from_arrow(text))
        except ColumnError:
            text = cells.tidy(text)
        is_hex = pa.compute.match_substring_regex(text, "^(0[xX])?[0-9a-fA-F]{1,16}$")
        if (row := pa.compute.index(is_hex, False).as_py()) >= 0:
            raise cells.BadCell(row)
        return backend.parse_hex(backend.from_arrow(text))

    def _problem(self, name: str | None, spelling: Spelling) -> str:
        if name is None:
            return "stands in a column that has no name. Pass names= and header=0."
        if self.choices.is_hex(name):
            return f"in column {name!r} is not a hexadecimal id of up to 16 digits."
        reason = (
            "as the other rows or the fit suggest" if spelling.is_inferred else "as dtypes= asks"
        )
        return (
            f"in column {name!r} cannot be read as {dtypes.type_name(spelling.dtype)}, {reason}. "
            f"Pass a type that holds it, such as dtypes={{{name!r}: 'float64'}} or 'str'; or "
            "na_values= if it means null."
        )

    def _bytes(self, piece: _Piece) -> bytes:
        text, stream = piece.sheet.layout.text, self.stream
        if stream is None or stream.text != text or stream.position > piece.start:
            self.close()
            stream = self.stream = text.open()
        stream.skip_to(piece.start)
        return stream.read(piece.stop - piece.start)

    def close(self) -> None:
        if self.stream is not None:
            self.stream.close()
            self.stream = None
