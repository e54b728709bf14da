"""The cells from which a file's types are judged."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from nvtab.errors import DataError
from nvtab.io.csv.cells import BLANKS, tidy, without_nulls
from nvtab.io.csv.options import CsvOptions
from nvtab.io.csv.rows import Layout, Stretch, stretches

_HEAD_BYTES = 1 << 20
_PROBES = 8
_PROBE_BYTES = 1 << 16
# How far to read in search of a first value for a column that starts with none.
_SEARCH_BYTES = 1 << 28


def cleaned(cells: pa.Array, layout: Layout, options: CsvOptions) -> pa.Array:
    """Cells without what the file's layout adds to them, and with the user's nulls."""
    if layout.is_padded:
        cells = pa.compute.utf8_trim(cells, BLANKS)
        if layout.quote:
            # The parser takes a quote after a space for plain text.
            quote = rf"\x{ord(layout.quote):02x}"
            cells = pa.compute.replace_substring_regex(cells, f"(?s)^{quote}(.*){quote}$", r"\1")
        cells = without_nulls(cells, ("",))
    return without_nulls(cells, options.na_values) if options.na_values else cells


def sample(layout: Layout, places: list[int], options: CsvOptions) -> tuple[list[pa.Array], bool]:
    """Cells from the head and from further in, and whether a column with none has none at all."""
    found: dict[int, list[pa.Array]] = {
        place: [pa.array([], pa.large_string())] for place in places
    }

    def add(stretch: Stretch, wanted: list[int]) -> list[int]:
        columns = [cleaned(cells, layout, options) for cells in stretch.cells(wanted)]
        for place, cells in zip(wanted, columns, strict=True):
            found[place].append(pa.compute.unique(cells))
        return [place for place in wanted if not len(tidy(found[place][-1]).drop_null())]

    empty, saw_all = places, True
    with contextlib.closing(stretches(layout, _HEAD_BYTES)) as head:
        for stretch in head:
            is_far = stretch.start > _SEARCH_BYTES
            # The last row of a file can come alone, if no newline ends it.
            if stretch.start - layout.start < _HEAD_BYTES // 2 or len(stretch.ends) == 1:
                still = add(stretch, places)
                empty = [place for place in empty if place in still]
            elif empty and not is_far:
                empty = add(stretch, empty)
            else:
                saw_all = False
                break
    for probe in _probes(layout):
        with contextlib.suppress(DataError):  # if it is a real fault, reading will report it
            add(probe, places)
    return [pa.concat_arrays(found[place]) for place in places], saw_all


def _probes(layout: Layout) -> Iterator[Stretch]:
    file, first = layout.text.file, layout.start + _HEAD_BYTES
    size = min(file.size, layout.stop)
    if not layout.text.can_seek or size <= first:
        return
    for index in range(1, _PROBES + 1):
        start = max(layout.start, first + (size - first) * index // _PROBES - _PROBE_BYTES)
        data = file.read(start, min(_PROBE_BYTES, size - start))
        skipped = data.find(b"\n") + 1
        # Where quotes are about, a newline may lie within a cell; the cell count then shows it.
        with contextlib.suppress(DataError):
            if skipped and (len(layout.names) > 1 or (layout.quote or "\0").encode() not in data):
                yield Stretch.of(layout, start + skipped, data[skipped:], index == _PROBES)
