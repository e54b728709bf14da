"""CSV files as a source: a fragment is a few megabytes of whole rows.

A quick survey finds where rows end, so quoted newlines are safe and row counts are exact.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pc
from nvtab.errors import DataError, NvtabWarning
from nvtab.io import hive
from nvtab.io.files import File, fingerprint, for_each_file
from nvtab.io.formats.csv.blocks import text_blocks
from nvtab.io.formats.csv.cells import Spelling
from nvtab.io.formats.csv.decoder import ByteRange, CsvDecoder, CsvFile
from nvtab.io.formats.csv.dialect import Dialect
from nvtab.io.formats.csv.footer import refuse_totals
from nvtab.io.formats.csv.inference import TEXT, infer
from nvtab.io.formats.csv.options import CsvOptions
from nvtab.io.formats.csv.sampling import cleaned, sample
from nvtab.io.formats.csv.sniffing import match_key, sniff_dialect
from nvtab.io.formats.encoding import WINDOWS
from nvtab.io.formats.text_file import TextFile
from nvtab.io.options import ReadOptions
from nvtab.io.source import Decoder, FileSource, Fragment, Source, Spread
from nvtab.schema import ColumnSchema, Schema


@dataclass
class _Findings:
    """What reading the files has shown. A source shares it with the copies from `expecting`."""

    csv_files: list[CsvFile] | None = None
    surveys: list[_Survey] | None = None
    warned_of: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Survey:
    """A file's encoding, unless it is ASCII, and each block's start, stop, rows and plainness."""

    encoding: str | None
    blocks: list[tuple[int, int, int, bool]]


class CsvSource(FileSource):
    title = "CSV"
    is_parsed = True

    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, {})
        self._csv = CsvOptions.parse(format_options)
        self._expected_names: Collection[str] = ()
        self._fitted = Schema()
        self._found = _Findings()

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        source = CsvSource(self.files, self.options, {})
        source._csv, source._found = self._csv, self._found
        source._expected_names, source._fitted = [*names, *fitted.column_names], fitted
        return FileSource.expecting(source, names, fitted)

    def stored_schemas(self) -> Sequence[Schema]:
        return [
            Schema(
                ColumnSchema(str(each.dialect.names[place]), spelling.dtype)
                for place, spelling in each.spellings.items()
            )
            for each in self._csv_files
        ]

    def _examine(self, file: File) -> CsvFile:
        options, csv = self.options, self._csv
        dialect = sniff_dialect(TextFile.of(file, csv.encoding), csv)
        chosen = _respelling([*options.types, *(options.columns or ())], dialect.names)
        names = {i: chosen.get(n, n) for i, n in enumerate(dialect.names) if n is not None}
        wanted = options.retyped(Schema(names.values()))
        places = [place for place, name in names.items() if name in wanted]
        columns, saw_all = sample(dialect, places, csv)
        asked = {
            name: pa.string() if options.is_hex(name) else options.type_of(name)
            for name in wanted.column_names
            if options.type_of(name) is not None
        }
        samples = dict(zip(wanted.column_names, columns, strict=True))
        found = infer(samples, asked, dialect.separator, csv)
        dialect = replace(dialect, names=tuple(map(names.get, range(len(dialect.names)))))
        return CsvFile(dialect, {place: found[names[place]] for place in places}, saw_all)

    @cached_property
    def _csv_files(self) -> list[CsvFile]:
        """The files, once they agree on one name and one type for each column."""
        if self._found.csv_files is None:
            self._found.csv_files = for_each_file(self._examine, self.files)
            self._check_date_format(self._found.csv_files)
        known, renamed = dict.fromkeys(self._expected_names), []
        by_name: dict[Any, list[tuple[CsvFile, Spelling]]] = {}
        for each in self._found.csv_files:
            respelt = _respelling(known, each.dialect.names)
            names = tuple(respelt.get(name, name) for name in each.dialect.names)
            known.update(dict.fromkeys(filter(None, names)))
            renamed.append(replace(each, dialect=replace(each.dialect, names=names)))
            for place, spelling in each.spellings.items():
                by_name.setdefault(names[place], []).append((each, spelling))
        settled = {name: self._settle(name, found) for name, found in by_name.items()}

        def agreed(each: CsvFile) -> CsvFile:
            names = each.dialect.names
            spellings = {i: _agree(s, *settled[names[i]]) for i, s in each.spellings.items()}
            return replace(each, spellings=spellings)

        return list(map(agreed, renamed))

    def _check_date_format(self, csv_files: Sequence[CsvFile]) -> None:
        given, spellings = (
            self._csv.date_format,
            [s for f in csv_files for s in f.spellings.values()],
        )
        has_values = not all(pa.types.is_null(each.dtype) for each in spellings)
        is_used = any(each.time_format == given for each in spellings)
        if given and has_values and not is_used:
            message = (
                f"date_format={given!r} suits no column of {self.files[0]}. To see which cell it "
                "fails on, pass dtypes={'NAME': 'datetime64[us]'}."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)

    def locate(self, name: str, cell: str) -> str | None:
        """Return the file and line at which a column first holds some text."""
        for dialect in (each.dialect for each in self._csv_files if name in each.dialect.names):
            for block in text_blocks(dialect):
                (cells,) = block.cells([dialect.names.index(name)])
                if (row := pc.index(cleaned(cells, dialect, self._csv), cell).as_py()) >= 0:
                    return block.where(row)
        return None

    def _settle(
        self, name: str, found: Sequence[tuple[CsvFile, Spelling]]
    ) -> tuple[Any, list[Spelling]]:
        """Return a column's type over all files, and those of its spellings that are certain."""
        spellings = [spelling for _, spelling in found]
        dtype = reduce(_unify, (spelling.dtype for spelling in spellings))
        if pa.types.is_null(dtype) and not all(csv_file.saw_all for csv_file, _ in found):
            dtype = pa.string()
        if name in self._fitted and spellings[0].is_inferred:
            fitted = self._fitted[name]
            is_unlike = dtypes.family(fitted.dtype) not in (dtypes.family(dtype), "nulls")
            dtype = fitted.dtype if is_unlike and not fitted.is_list else dtype
        return dtype, [s for s in spellings if not s.doubt and s.dtype == dtype]

    @property
    def needs_survey(self) -> bool:
        return self._found.surveys is None

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        if self._found.surveys is None:
            survey = partial(_survey, may_have_totals=self._csv.skipfooter is None)
            self._found.surveys = spread(survey, [each.dialect for each in self._csv_files])
            self._warn_of_encoding(self._found.surveys)
        fragments = []
        for each, surveyed in zip(self._csv_files, self._found.surveys, strict=True):
            text, count = each.dialect.text, len(each.spellings)
            texts = sum(dtypes.family(s.dtype) == "text" for s in each.spellings.values())
            for index, (start, stop, rows, is_plain) in enumerate(surveyed.blocks):
                nbytes = 8 * rows * count + (stop - start) * texts // len(each.dialect.names)
                handle = ByteRange(each, start, stop, rows, is_plain)
                follows = index > 0 and not text.can_seek
                fragments.append(Fragment(handle, rows, nbytes, text.file, follows))
        return fragments

    def _warn_of_encoding(self, surveys: Sequence[_Survey]) -> None:
        """Warn of Windows-1252, which is only a guess: its bytes are valid in other code pages."""
        guessed = [f for f, s in zip(self.files, surveys, strict=True) if s.encoding == WINDOWS]
        if guessed and self._csv.encoding is None:
            others = f" (like {len(guessed) - 1:,} more files)" if len(guessed) > 1 else ""
            message = (
                f"{guessed[0]}{others} is not Unicode, so it is read as Windows-1252. Pass "
                f"encoding={WINDOWS!r} if that is right, or else the encoding that it has."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)

    def decoder(self, names: Sequence[str]) -> Decoder:
        wanted = self.schema.select_by_name(names)
        for each in self._csv_files:
            for place, spelling in each.spellings.items():
                if (name := each.dialect.names[place]) in wanted:
                    self._check_spelling(each.dialect.text, str(name), spelling)
        return CsvDecoder(wanted, self.options, self._csv)

    def _check_spelling(self, text: TextFile, name: str, spelling: Spelling) -> None:
        """Refuse a column that is ambiguous, and warn of one that a few cells make text."""
        if spelling.doubt:
            raise DataError(
                f"{text}, column {name!r}: {spelling.doubt}, or read it as text with "
                f"dtypes={{{name!r}: 'str'}}."
            )
        if spelling.odd_cell and name not in self._found.warned_of and name not in self._fitted:
            self._found.warned_of.add(name)
            message = (
                f"{text}, column {name!r} is read as text, because {spelling.odd_cell!r} stands "
                f"among its numbers. Pass na_values= if that means null, or "
                f"dtypes={{{name!r}: 'str'}} if text is right."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)

    def fingerprint(self) -> str:
        skipped = (self._csv.skiprows, self._csv.skipfooter or 0, self._csv.header)
        return fingerprint(self.files, [skipped, *map(hive.keys_of, self.files)])


def _respelling(known: Collection[str], names: Sequence[str | None]) -> dict[Any, str]:
    """Map header names to the known names that they differ from only in case or spacing."""
    wanted: dict[str, list[str]] = {}
    for name in set(known) - set(names):
        wanted.setdefault(match_key(name), []).append(name)
    offered: dict[str, list[str]] = {}
    for other in set(names) - set(known) - {None}:
        offered.setdefault(match_key(str(other)), []).append(str(other))
    pairs = ((offered[key], wanted[key]) for key in wanted.keys() & offered.keys())
    return {ours[0]: theirs[0] for ours, theirs in pairs if len(ours) == len(theirs) == 1}


def _unify(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return a type for both. Text holds whatever the files cannot agree on."""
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


def _survey(dialect: Dialect, may_have_totals: bool) -> _Survey:
    found, encodings, last = [], set(), None
    for block in text_blocks(dialect):
        last = block if block.rows else last
        encoding = dialect.text.encoding_of(block.data)
        encodings |= {encoding} - {None}
        is_checked = encoding is None or (encoding == "utf-8" and dialect.text.encoding != "utf-8")
        is_plain = is_checked and block.rows == len(block.ends)
        found.append((block.start, block.start + len(block.data), block.rows, is_plain))
    if len(encodings) > 1:
        raise dialect.text.wrong_encoding()
    if may_have_totals and last is not None:
        refuse_totals(last)
    return _Survey(next(iter(encodings), None), found)
