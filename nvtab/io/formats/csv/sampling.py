"""The cells from which a file's types are judged."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from nvtab.deferred import pc
from nvtab.errors import DataError
from nvtab.io.formats.csv.blocks import TextBlock, text_blocks
from nvtab.io.formats.csv.cells import BLANKS, tidy, without_nulls
from nvtab.io.formats.csv.dialect import Dialect
from nvtab.io.formats.csv.options import CsvOptions

_HEAD_BYTES = 1 << 20
_PROBES = 8
_PROBE_BYTES = 1 << 16
# How far to read in search of a first value for a column that starts with none.
_SEARCH_BYTES = 1 << 28


def cleaned(cells: pa.Array, dialect: Dialect, options: CsvOptions) -> pa.Array:
    """Return cells without what the file's dialect adds to them, and with the user's nulls."""
    if dialect.is_padded:
        cells = pc.utf8_trim(cells, BLANKS)
        if dialect.quote:
            # The parser takes a quote after a space for plain text.
            quote = rf"\x{ord(dialect.quote):02x}"
            cells = pc.replace_substring_regex(cells, f"(?s)^{quote}(.*){quote}$", r"\1")
        cells = without_nulls(cells, ("",))
    return without_nulls(cells, options.na_values) if options.na_values else cells


def sample(dialect: Dialect, places: list[int], options: CsvOptions) -> tuple[list[pa.Array], bool]:
    """Return cells from the head and further in, and whether an empty column is known to be so."""
    found: dict[int, list[pa.Array]] = {
        place: [pa.array([], pa.large_string())] for place in places
    }

    def add(block: TextBlock, wanted: list[int]) -> list[int]:
        columns = [cleaned(cells, dialect, options) for cells in block.cells(wanted)]
        for place, cells in zip(wanted, columns, strict=True):
            found[place].append(pc.unique(cells))
        return [place for place in wanted if not len(tidy(found[place][-1]).drop_null())]

    empty, saw_all = places, True
    with contextlib.closing(text_blocks(dialect, _HEAD_BYTES)) as head:
        for block in head:
            is_far = block.start > _SEARCH_BYTES
            # The last row of a file can come alone, if no newline ends it.
            if block.start - dialect.start < _HEAD_BYTES // 2 or len(block.ends) == 1:
                still = add(block, places)
                empty = [place for place in empty if place in still]
            elif empty and not is_far:
                empty = add(block, empty)
            else:
                saw_all = False
                break
    for probe in _probes(dialect):
        with contextlib.suppress(DataError):  # if it is a real fault, reading will report it
            add(probe, places)
    return [pa.concat_arrays(found[place]) for place in places], saw_all


def _probes(dialect: Dialect) -> Iterator[TextBlock]:
    file, first = dialect.text.file, dialect.start + _HEAD_BYTES
    size = min(file.size, dialect.stop)
    if not dialect.text.can_seek or size <= first:
        return
    for index in range(1, _PROBES + 1):
        start = max(dialect.start, first + (size - first) * index // _PROBES - _PROBE_BYTES)
        data = file.read(start, min(_PROBE_BYTES, size - start))
        skipped = data.find(b"\n") + 1
        # Where quotes are about, a newline may lie within a cell; the cell count then shows it.
        with contextlib.suppress(DataError):
            if skipped and (len(dialect.names) > 1 or (dialect.quote or "\0").encode() not in data):
                yield TextBlock.of(dialect, start + skipped, data[skipped:], index == _PROBES)
