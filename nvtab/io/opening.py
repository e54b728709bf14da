"""Turning what a user passes to Dataset into a source: finding its files and their format."""

import os
import posixpath
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nvtab.errors import ArgumentError, DataError, NvtabWarning, PathNotFoundError
from nvtab.extras import described_type
from nvtab.io import hive
from nvtab.io.files import File
from nvtab.io.formats import (
    FORMATS,
    LEADING,
    PACKED,
    READERS,
    WRITERS,
    engine_by_magic,
    engine_by_name,
    memory,
    tables,
)
from nvtab.io.formats.parquet.footers import SUMMARY
from nvtab.io.listing import list_files, natural_order
from nvtab.io.options import ReadOptions
from nvtab.io.source import Source, refuse_options
from nvtab.io.storage import display, exists

# What lies beside data in a folder without being data.
_BYSTANDERS = r"(?i)^(readme|licen[cs]e)\b|\.(md|json|ya?ml|pbtxt|crc|log|py|ipynb|html|pdf|png)$"
_SIDE_JSON = (
    r"(?i)^(readme|licen[cs]e)\b"
    r"|(^|\.)(schema|metadata|manifest|dataset_infos?|workflow|model)\.json$"
)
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
    if memory.is_table(given):
        refuse_options(format_options, "a table in memory")
        return memory.MemorySource(given, options)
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
        files += (
            _without_unpacked(_data_files(found, engine)) if found[0].folder_was_given else found
        )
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


def is_in_written_format(file: File) -> bool:
    """Return whether a folder's file is data in a format that nvtab writes."""
    by_name = next((each.name for each in FORMATS if each.matches_name(file)), None)
    if by_name or re.search(_BYSTANDERS, file.name):
        return by_name in WRITERS
    return engine_by_magic(file) in WRITERS


def _is_bystander(file: File) -> bool:
    return engine_by_name(file) not in LEADING and bool(re.search(_BYSTANDERS, file.name))


def _may_be_json_lines(file: File) -> bool:
    return engine_by_name(file) == "jsonl" and not re.search(_SIDE_JSON, file.name)


def _data_files(files: Sequence[File], engine: str | None) -> list[File]:
    """Return the files of a folder that are data. None that may hold rows is passed over."""
    fs, root = files[0].fs, files[0].root
    listed, files = files, [file for file in files if not _is_bystander(file)]
    named = {engine_by_name(file) for file in files} - {None}
    named = named & LEADING or named
    # `.json` is mostly a side file's ending, so it counts only where nothing else is the data.
    if engine == "jsonl" or (engine is None and (not files or named == {"jsonl"})):
        files = [file for file in listed if not _is_bystander(file) or _may_be_json_lines(file)]
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, root)}.")
    if engine is None and "parquet" in named and exists(fs, posixpath.join(root, SUMMARY)):
        engine = "parquet"
    if engine is None and len(named) != 1:
        return files
    engine = engine or named.pop()
    has_magic = any(each.magic for each in FORMATS if each.name == engine)

    def is_data(file: File) -> bool:
        if by_name := engine_by_name(file):
            return by_name == engine
        if not has_magic:
            has_ending = re.search(r"\.[a-z]\w*$", re.sub(r"\.(gz|bz2|zst)$", "", file.name))
            return engine not in named or not has_ending
        return engine not in named or engine_by_magic(file) == engine

    named = {engine_by_name(file) for file in files}
    found = list(filter(is_data, files))
    if not found:
        raise PathNotFoundError(f"There are no {engine} files in {display(fs, root)}.")
    return found


def _without_unpacked(files: Sequence[File]) -> list[File]:
    """Leave out `a.csv.gz` where `a.csv` lies beside it, or its rows would count twice."""
    paths = {file.path for file in files}
    packed = [
        f for f in files if (plain := re.sub(PACKED, "", f.path)) != f.path and plain in paths
    ]
    if packed:
        message = f"{packed[0]} is left out, since it lies beside its unpacked form."
        warnings.warn(message, NvtabWarning, stacklevel=2)
    return [file for file in files if file not in packed]


def _engine_of(files: Sequence[File], format_options: Mapping[str, Any]) -> str:
    examples: dict[str, File] = {}
    for file in files:
        is_text = "sep" in format_options or re.search(rf"\.txt$|{PACKED}", file.name.lower())
        engine = engine_by_name(file) or engine_by_magic(file) or ("csv" if is_text else None)
        if engine == "orc" and is_text and not engine_by_name(file):
            engine = "csv"  # a header may start with those letters, as ORCID does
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
