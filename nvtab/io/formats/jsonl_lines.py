"""Some whole lines of a JSON Lines file: their values, their kinds, and which one is at fault."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from nvtab.deferred import Deferred
from nvtab.errors import DataError
from nvtab.io.formats.jsonl_types import Kind, Place, kinds_in_array, kinds_in_value, parse_float
from nvtab.io.formats.ranges import MAX_RECORD_BYTES, Range

_arrow_json = Deferred("pyarrow.json")
_decode = json.JSONDecoder(parse_float=parse_float).decode

Kinds = dict[tuple[Place, Kind], None]  # a set that keeps its order

_MOST_CELLS = 1 << 23
_PROBE_BYTES = 1 << 16
_UP_TO_NAN = re.compile(rb'((?:[^"N]++|"(?:[^"\\]++|\\.)*+"?|N(?!aN))*+)(NaN)?')
_NO_OBJECT = re.compile(rb"\n[ \t]*+[^{\s]")
_ONE_A_LINE = (
    "JSON Lines has one object on each line. To convert an array or indented JSON, use "
    "jq -c '.[]' or jq -c ., or pandas' to_json(orient='records', lines=True)."
)


def whole_lines(data: bytes) -> int:
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1


class Lines:
    """pyarrow reads all values. Python's `json` names faults, and kinds that pyarrow cannot."""

    def __init__(self, span: Range, data: bytes) -> None:
        self._span = span
        if len(data) >= MAX_RECORD_BYTES and not whole_lines(data):
            limit = f"it is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
            raise DataError(f"{self._where(0)}: {limit}. {_ONE_A_LINE}")
        data = data.removeprefix(codecs.BOM_UTF8)
        if b"NaN" in data:  # which Python writes for a missing float, though it is not JSON
            data = _UP_TO_NAN.sub(lambda found: found[1] + (b"null" if found[2] else b""), data)
        self._data = data

    def tables(self, schema: pa.Schema, rows: int, width: int) -> Iterator[pa.Table]:
        """Yield these columns: in pieces, if `width` cells for each row would be too many."""
        options = _arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore")
        try:
            if rows * width <= _MOST_CELLS:
                yield _parse(self._data, options)
                return
            lines = (line for _, line in self._lines())
            while some := list(islice(lines, _MOST_CELLS // width or 1)):
                yield _parse(b"\n".join(some), options)
        except pa.ArrowInvalid as error:
            for index, line in self._lines():
                try:
                    _parse(line, options)
                except pa.ArrowInvalid as own:
                    cause = str(own).removesuffix(" in row 0").rstrip(". ")
                    hint = " JSON has no Infinity; write null." if b"Infinity" in line else ""
                    raise self._fault(index, line, f"cannot be read: {cause}.{hint}") from None
            raise DataError(f"{self._span.text} cannot be read as JSON Lines: {error}") from None

    def survey(self, is_wanted: Callable[[str], bool]) -> tuple[int, Kinds]:
        """Return the number of rows, and the kinds of value in the wanted columns."""
        table = self._inferred()
        if table is None:
            return self._survey_by_line(is_wanted)
        kinds: Kinds = {}
        for name in filter(is_wanted, table.column_names):
            for chunk in table[name].chunks:
                kinds.update(dict.fromkeys(kinds_in_array(chunk, (name,))))
        if unsure := {place[0] for place, kind in kinds if kind is Kind.UNSURE}:
            kinds = {(at, Kind.NULL if kind is Kind.UNSURE else kind): None for at, kind in kinds}
            kinds |= self._survey_by_line(unsure.__contains__)[1]
        return len(table), kinds

    def locate(self, place: Place, kind: Kind) -> str:
        """Return the file and line of the first such value."""
        for index, row in self._rows():
            if (place, kind) in kinds_in_value(row, ()):
                return self._where(index)
        return str(self._span.text)

    def _inferred(self) -> pa.Table | None:
        """Return all columns, unless pyarrow cannot infer them, or not in little memory."""
        if _NO_OBJECT.search(b"\n" + self._data):
            return None
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            self._data.decode()  # which older versions of pyarrow do not check
            # Where keys are data, each takes a cell in every row. A few lines show that.
            head = self._data[: self._data.find(b"\n", _PROBE_BYTES) + 1 or None]
            table = _parse(head, None)
            if len(head) == len(self._data):
                return table
            if table.nbytes + len(table) * table.num_columns < 16 * len(head):
                return _parse(self._data, None)
        return None

    def _survey_by_line(self, is_wanted: Callable[[str], bool]) -> tuple[int, Kinds]:
        rows, kinds = 0, Kinds()
        for _, row in self._rows():
            rows += 1
            for name in filter(is_wanted, row):
                kinds.update(dict.fromkeys(kinds_in_value(row[name], (name,))))
        return rows, kinds

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        return ((i, line) for i, line in enumerate(self._data.splitlines()) if line.strip())

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, line in self._lines():
            try:
                row = _decode(line.decode())
            except UnicodeDecodeError:
                raise self._fault(index, line, "is not UTF-8. Save the file as that.") from None
            except (ValueError, RecursionError) as error:
                cause = str(error).replace("line 1 ", "").partition(" (char")[0]
                problem = f"is cut short or is not JSON ({cause}). {_ONE_A_LINE}"
                raise self._fault(index, line, problem) from None
            if not isinstance(row, dict):
                raise self._fault(index, line, f"is not an object. {_ONE_A_LINE}")
            yield index, row

    def _fault(self, index: int, line: bytes, problem: str) -> DataError:
        shown = line[:60].decode(errors="replace") + ("..." if len(line) > 60 else "")
        return DataError(f"{self._where(index)}: {shown!r} {problem}")

    def _where(self, index: int) -> str:
        text = self._span.text
        return f"{text}, line {text.line_at(self._span.start) + index}"


def _parse(data: bytes, options: Any) -> pa.Table:
    as_one_block = _arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return _arrow_json.read_json(pa.BufferReader(data), as_one_block, options)
