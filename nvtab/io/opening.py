"""Turning what a user passes to Dataset into a source: finding its files and their format."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.extras import described_type
from nvtab.io import hive
from nvtab.io.data_files import data_files
from nvtab.io.files import File
from nvtab.io.formats import PACKED, READERS, engine_by_magic, engine_by_name, tables
from nvtab.io.formats.memory import MemorySource
from nvtab.io.frames import is_table
from nvtab.io.listing import list_files, natural_order
from nvtab.io.options import ReadOptions
from nvtab.io.source import Source, refuse_options

_CONVERSIONS = {
    "polars.LazyFrame": "collect()",
    "polars.Series": "to_frame()",
    "pandas.Series": "to_frame()",
}


def open_source(
    given: Any,
    engine: str | None,
    options: ReadOptions,
    storage_options: Mapping[str, Any] | None,
    format_options: Mapping[str, Any],
) -> Source:
    if engine not in (None, *READERS):
        *others, last = map(repr, READERS)
        raise ArgumentError(f"engine must be {', '.join(others)} or {last}, but is {engine!r}.")
    if is_table(given):
        refuse_options(format_options, "a table in memory")
        return MemorySource(given, options)
    format_options = dict(format_options)
    version = format_options.pop("version", None)
    if snapshot := tables.snapshot_of(given, version, storage_options):
        if engine not in (None, "parquet"):
            raise ArgumentError(f"{snapshot.title} holds parquet, so leave out engine=.")
        return tables.TableSource(snapshot, options, format_options)
    urls = _urls(given)
    if version is not None:
        raise ArgumentError("version= is for a Delta Lake or Iceberg table, and this is neither.")
    files: list[File] = []
    for url in sorted(urls, key=lambda url: natural_order(str(url))):
        found = list_files(url, storage_options)
        files += data_files(found, engine) if found[0].folder_was_given else found
    if not files:
        raise PathNotFoundError("The list of paths is empty.")
    files = hive.with_outer_keys(files)
    return READERS[engine or _engine_of(files, format_options)](files, options, format_options)


def _urls(given: Any) -> list[Any]:
    """Return the paths that were given, or say how to make a table of what was."""
    if isinstance(given, str | os.PathLike):
        return [given]
    what, remedy = described_type(given), ""
    if what in _CONVERSIONS:
        remedy = f" Pass its {_CONVERSIONS[what]}."
    elif isinstance(given, Mapping) or hasattr(given, "shape"):
        remedy = " Make a pandas.DataFrame of it."
    elif isinstance(given, Iterable):
        urls = list(given)
        odd = next((each for each in urls if not isinstance(each, str | os.PathLike)), None)
        if odd is None:
            return urls
        what = f"a list of {'records' if isinstance(odd, Mapping) else described_type(odd)}"
        if isinstance(odd, Mapping):
            remedy = " Pass pandas.DataFrame(records); or one at a time to transform_row."
    raise ArgumentError(
        f"Data is given as paths, a frame or an Arrow table or stream, but got {what}.{remedy}"
    )


def _engine_of(files: Sequence[File], format_options: Mapping[str, Any]) -> str:
    examples: dict[str, File] = {}
    has_separator = "sep" in format_options or "delimiter" in format_options
    for file in files:
        is_text = has_separator or re.search(rf"\.txt$|{PACKED}", file.name.lower())
        engine = engine_by_name(file) or engine_by_magic(file) or ("csv" if is_text else None)
        if engine == "orc" and not engine_by_name(file) and bytes(file.read(0, 5)).isalpha():
            engine = "csv" if is_text else None  # a header may start so, as with ORCID
        if engine is None and bytes(file.read(0, 4)) == b"PARE":
            engine = "parquet"  # whose reader says that it is encrypted
        if engine is None:
            raise DataError(
                f"The format of {file} shows neither in its name nor in its first bytes. "
                "If it is delimited text, pass engine='csv'; or else 'jsonl' or 'tfrecord'."
            )
        examples.setdefault(engine, file)
    if len(examples) > 1:
        found = " and ".join(f"{engine} ({file})" for engine, file in examples.items())
        raise DataError(f"The files are of several formats: {found}. Choose one with engine=.")
    return next(iter(examples))
